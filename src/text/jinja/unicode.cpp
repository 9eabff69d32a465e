#include "text/jinja/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/jinja/budget.hpp"

namespace turing::jinja {
namespace {

constexpr char32_t kDottedCapitalI = 0x130;

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

bool is_in(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

// utf8proc maps case one to one. The characters with a longer capital are those that fold to several.
std::u32string expand_for_capitals(char32_t code) {
  utf8proc_int32_t folded[4];
  const auto count = utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(code)) return {code};
  return {folded, folded + count};
}

}  // namespace

Character character_at(std::string_view text, size_t offset) {
  Budget::spend(1);
  if (offset >= text.size()) fail("a string ends too soon");
  const auto [code, size, state] = turing::character_at(text, offset);
  if (state != turing::Character::State::kValid) fail("a string is not valid UTF-8");
  return {code, static_cast<size_t>(size)};
}

Character character_before(std::string_view text, size_t offset) {
  do --offset;
  while (offset > 0 && is_continuation(text[offset]));
  return character_at(text, offset);
}

size_t count_characters(std::string_view text) {
  Budget::spend_bytes(text.size());
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

size_t offset_of_character(std::string_view text, size_t index) {
  size_t offset = 0;
  while (offset < text.size() && (is_continuation(text[offset]) || index-- > 0)) ++offset;
  Budget::spend_bytes(offset);
  return offset;
}

std::string encode(char32_t code) {
  if (!utf8proc_codepoint_valid(code)) fail("U+{:X} is not a character", static_cast<unsigned>(code));
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code, bytes)};
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || is_in(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) != std::u32string_view::npos;
}

bool is_printable(char32_t code) {
  return code == ' ' || is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_cased(char32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || is_in(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

std::string to_upper(char32_t code) {
  std::string result;
  for (const char32_t part : expand_for_capitals(code)) result += encode(utf8proc_toupper(part));
  return result;
}

std::string to_title(char32_t code) {
  std::string result;
  for (const char32_t part : expand_for_capitals(code)) {
    result += encode(result.empty() ? utf8proc_totitle(part) : part);
  }
  return result;
}

std::string to_lower(char32_t code) {
  return code == kDottedCapitalI ? "i\u0307" : encode(utf8proc_tolower(code));
}

size_t leading_space(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = character_at(text, end);
    if (!is_space(next.code)) break;
    end += next.size;
  }
  return end;
}

size_t trailing_space(std::string_view text) {
  size_t begin = text.size();
  while (begin > 0) {
    const Character previous = character_before(text, begin);
    if (!is_space(previous.code)) break;
    begin -= previous.size;
  }
  return text.size() - begin;
}

}  // namespace turing::jinja
