#pragma once

#include "text/jinja/value.hpp"

// Python's string algorithms. Each byte of a result has the mark of the byte that it came from.
namespace turing::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

enum class Side : uint8_t { left, right, both };
enum class Case : uint8_t {
  lower,
  upper,
  capitalized,
  title,  // str.title: a capital after anything but a letter
  words,  // the `title` filter: a capital after a space, a dash or an opening bracket
};

// A width or a count: zero if negative.
size_t to_size(const Value& integer);

// In bytes, and in linear time whatever the needle.
size_t find_first(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last(std::string_view text, std::string_view needle);

// `characters` and `separator` are strings, or none for white space. A negative limit is no limit.
TextView strip(TextView text, const Value& characters, Side side);
List split(TextView text, const Value& separator, Integer limit, Side from);
List split_lines(TextView text, bool keep_ends);
Text replace(TextView text, std::string_view old, TextView replacement, Integer limit);
Text change_case(TextView text, Case wanted);
// Adds `fill` on that side until there are `width` characters.
Text pad(TextView text, size_t width, TextView fill, Side side);
Text center(TextView text, size_t width, TextView fill);
// Gives markup, and leaves markup as it is.
Value escape_html(const Value& string);

bool is_all_lower(std::string_view text);
bool is_all_upper(std::string_view text);
bool any_character(std::string_view text, bool (*test)(char32_t));

}  // namespace turing::jinja
