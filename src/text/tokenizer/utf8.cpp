#include "text/tokenizer/utf8.hpp"

#include <utf8proc.h>

#include "base/error.hpp"

namespace turing::tokenizer {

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

Character character_before(std::string_view text, size_t offset) {
  size_t begin = offset - 1;
  while ((text[begin] & 0xC0) == 0x80) --begin;
  return character_at(text, begin);
}

void require_utf8(std::string_view text, std::string_view what) {
  for (size_t offset = 0; offset < text.size();) {
    const Character character = character_at(text, offset);
    if (character.state != kValid) fail("{} is not valid UTF-8 at byte {}", what, offset);
    offset += character.size;
  }
}

void append_utf8(char32_t code, std::string& text) {
  uint8_t bytes[4];
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), size);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found; (found = text.find(from)) != text.npos; text.remove_prefix(found + from.size()))
    result.append(text, 0, found).append(to);
  return result.append(text);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 60;
  std::string result = "\"";
  size_t offset = 0;
  while (offset < text.size() && offset < kMaxBytes) {
    const Character character = character_at(text, offset);
    if (character.state == kValid && utf8proc_category(character.code) != UTF8PROC_CATEGORY_CC) {
      result.append(text, offset, character.size);
      offset += character.size;
    } else {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[offset++]));
    }
  }
  return result + (offset < text.size() ? "...\"" : "\"");
}

}  // namespace turing::tokenizer
