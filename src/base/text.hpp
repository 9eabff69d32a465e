#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// UTF-8, as it comes from files and people.
namespace turing {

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

// The bytes before the first that is not UTF-8.
size_t utf8_length(std::string_view text);
inline bool is_utf8(std::string_view text) { return utf8_length(text) == text.size(); }

std::string_view without_byte_order_mark(std::string_view text);

// Only ASCII letters change, as names in protocols want.
std::string lower(std::string_view text);

// Outside text, made fit for a one-line message: short, and with '?' for controls and stray bytes.
std::string printable(std::string_view text);

}  // namespace turing
