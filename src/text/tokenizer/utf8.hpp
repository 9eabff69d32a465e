#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace turing::tokenizer {

struct Character {
  enum class State { kValid, kInvalid, kUnfinished };

  char32_t code;
  int size;  // when not valid: the bytes that one U+FFFD stands for
  State state;
};

Character multibyte_character(std::string_view text);

// The character that starts at `offset`, which lies inside `text`.
inline Character character_at(std::string_view text, size_t offset) {
  const auto lead = static_cast<uint8_t>(text[offset]);
  return lead < 0x80 ? Character{lead, 1, Character::State::kValid}
                     : multibyte_character(text.substr(offset));
}

// The character that ends at `offset` in valid text.
Character character_before(std::string_view text, size_t offset);

// Fails with the offset of the first byte that is not UTF-8. `what` names the text.
void require_utf8(std::string_view text, std::string_view what);

void append_utf8(char32_t code, std::string& text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// A model file's text, made short and safe for a one-line message.
std::string excerpt(std::string_view text);

}  // namespace turing::tokenizer
