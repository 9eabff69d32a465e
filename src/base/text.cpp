#include "base/text.hpp"

namespace turing {

using enum Character::State;

Character multibyte_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC2 || lead > 0xF4) return {0, 1, kInvalid};
  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;

  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (int i = 1; i < size; ++i) {
    if (static_cast<size_t>(i) == text.size()) return {0, i, kUnfinished};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < lowest || byte > highest) return {0, i, kInvalid};
    code = code << 6 | (byte & 0x3F);
    lowest = 0x80;
    highest = 0xBF;
  }
  return {code, size, kValid};
}

size_t utf8_length(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    const Character character = character_at(text, offset);
    if (character.state != kValid) break;
    offset += character.size;
  }
  return offset;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\uFEFF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string printable(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  std::string shown;
  size_t offset = 0;
  while (offset < text.size() && offset < kMaxBytes) {
    const auto [code, size, state] = character_at(text, offset);
    const bool is_control = code < ' ' || (code >= 0x7F && code < 0xA0) || code == 0x2028 || code == 0x2029;
    shown += state != kValid || is_control ? "?" : text.substr(offset, size);
    offset += size;
  }
  return offset < text.size() ? shown + "..." : shown;
}

}  // namespace turing
