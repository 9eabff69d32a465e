#pragma once

#include <string>
#include <string_view>

// Code points, classified and cased as Python does it.
namespace turing::jinja {

struct Character {
  char32_t code;
  size_t size;  // in bytes
};

Character character_at(std::string_view text, size_t offset);
Character character_before(std::string_view text, size_t offset);
size_t count_characters(std::string_view text);
// Where character `index` starts; the text's size for an index past the end.
size_t offset_of_character(std::string_view text, size_t index);
std::string encode(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_cased(char32_t code);

// One character may become several: 'ß' is "SS".
std::string to_upper(char32_t code);
std::string to_title(char32_t code);
std::string to_lower(char32_t code);

// The bytes of white space at the start or end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

}  // namespace turing::jinja
