#pragma once

// The ways in which vocabularies spell bytes.

#include <cstdint>
#include <string>
#include <string_view>

namespace turing::tokenizer {

inline constexpr std::string_view kSpaceMark = "▁";

// Byte-level BPE gives each byte a printable character, all of them below this code.
inline constexpr char32_t kByteAlphabetEnd = 0x144;

std::string to_byte_alphabet(std::string_view bytes);

// "<0x0A>", as SentencePiece spells a byte of a character that has no token.
std::string fallback_spelling(uint8_t byte);

// From a token's spelling to the bytes that it stands for.
struct Decoder {
  std::string decode(std::string_view spelling) const;

  bool byte_alphabet = false;
  bool byte_fallback = false;
  std::string space_mark;    // empty when spaces are not marked
  std::string continuation;  // WordPiece's; a piece without it opens a word, so stands for a space too
  bool strips_leading_space = false;
};

}  // namespace turing::tokenizer
