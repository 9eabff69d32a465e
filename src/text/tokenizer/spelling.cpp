#include "text/tokenizer/spelling.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <optional>

#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Printable Latin-1 bytes stand for themselves; the others take the codes from 256 on, in order.
constexpr auto kCodeOfByte = [] {
  std::array<char16_t, 256> codes{};
  char16_t next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = printable ? byte : next++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<int16_t, kByteAlphabetEnd> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

// A spelling with a character from outside the alphabet is plain text.
std::string from_byte_alphabet(std::string_view spelling) {
  std::string bytes;
  for (size_t offset = 0; offset < spelling.size();) {
    const Character character = character_at(spelling, offset);
    if (character.code >= kByteAlphabetEnd || kByteOfCode[character.code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kByteOfCode[character.code]);
    offset += character.size;
  }
  return bytes;
}

std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return byte;
}

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const char16_t code = kCodeOfByte[static_cast<uint8_t>(byte)];
    if (code >= 0x80) spelling += static_cast<char>(0xC0 | code >> 6);
    spelling += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3F));
  }
  return spelling;
}

std::string fallback_spelling(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::string Decoder::decode(std::string_view spelling) const {
  if (byte_alphabet) return from_byte_alphabet(spelling);
  if (!continuation.empty()) {
    if (spelling.starts_with(continuation)) return std::string(spelling.substr(continuation.size()));
    return (spelling.empty() || spelling.find_first_of(".,?!") == 0 ? "" : " ") + std::string(spelling);
  }
  if (const auto byte = fallback_byte(spelling); byte && byte_fallback) return {static_cast<char>(*byte)};
  return space_mark.empty() ? std::string(spelling) : replace_all(spelling, space_mark, " ");
}

}  // namespace turing::tokenizer
