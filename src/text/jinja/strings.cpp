#include "text/jinja/strings.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

constexpr char32_t kCapitalSigma = 0x3A3;

std::string reversed(std::string_view text) {
  Budget::spend_bytes(text.size());
  return {text.rbegin(), text.rend()};
}

// The part of `text` that is left once the characters that pass `test` are taken off one side.
template <class Test>
TextView drop_while(TextView text, Side side, Test test) {
  while (text.size() > 0) {
    const bool left = side == Side::left;
    const Character edge = left ? character_at(text.bytes(), 0) : character_before(text.bytes(), text.size());
    if (!test(edge.code)) break;
    text = left ? text.from(edge.size) : text.slice(0, text.size() - edge.size);
  }
  return text;
}

List split_on_space(TextView text, Integer limit, Side from) {
  List parts;
  while ((text = drop_while(text, from, is_space)).size() > 0) {
    const bool takes_rest = limit-- == 0;
    const TextView rest =
        drop_while(text, from, [&](char32_t code) { return takes_rest || !is_space(code); });
    parts.add(from == Side::left ? text.slice(0, text.size() - rest.size()) : text.from(rest.size()));
    text = rest;
  }
  return parts;
}

List split_on_separator(TextView text, std::string_view separator, Integer limit, Side from) {
  if (separator.empty()) fail("the separator is empty");
  // From the right is from the left, in a mirror.
  const bool mirrored = from == Side::right;
  const std::string haystack = mirrored ? reversed(text.bytes()) : "";
  const std::string needle = mirrored ? reversed(separator) : "";
  List parts;
  for (size_t begin = 0; begin <= text.size();) {
    size_t end = text.size();
    if (limit-- != 0) {
      end = std::min(
          end, mirrored ? find_first(haystack, needle, begin) : find_first(text.bytes(), separator, begin));
    }
    parts.add(mirrored ? text.slice(text.size() - end, text.size() - begin) : text.slice(begin, end));
    begin = end + separator.size();
  }
  return parts;
}

bool starts_word(char32_t previous) {
  return is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNotFound;
}

Text surround(TextView text, TextView fill, size_t before, size_t after) {
  if (count_characters(fill.bytes()) != 1) fail("the fill must be one character");
  Text result;
  result.append_repeated(fill, before);
  result.append(text);
  result.append_repeated(fill, after);
  return result;
}

size_t shortfall(TextView text, size_t width) {
  return width - std::min(width, count_characters(text.bytes()));
}

}  // namespace

size_t to_size(const Value& integer) { return std::clamp<Integer>(integer.integer(), 0, INT64_MAX); }

size_t find_first(std::string_view text, std::string_view needle, size_t from) {
  const void* match = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t position = match ? static_cast<const char*>(match) - text.data() : kNotFound;
  Budget::spend_bytes(std::min(position, text.size()) - from + needle.size());
  return position;
}

size_t find_last(std::string_view text, std::string_view needle) {
  const size_t position = find_first(reversed(text), reversed(needle));
  return position == kNotFound ? kNotFound : text.size() - position - needle.size();
}

TextView strip(TextView text, const Value& characters, Side side) {
  const std::string_view listed = characters.is(Kind::none) ? "" : characters.bytes();
  const auto is_stripped = [&](char32_t code) {
    return characters.is(Kind::none) ? is_space(code) : find_first(listed, encode(code)) != kNotFound;
  };
  if (side != Side::right) text = drop_while(text, Side::left, is_stripped);
  if (side != Side::left) text = drop_while(text, Side::right, is_stripped);
  return text;
}

List split(TextView text, const Value& separator, Integer limit, Side from) {
  List parts = separator.is(Kind::none) ? split_on_space(text, limit, from)
                                        : split_on_separator(text, separator.bytes(), limit, from);
  if (from == Side::right) parts.reverse();
  return parts;
}

List split_lines(TextView text, bool keep_ends) {
  List lines;
  while (text.size() > 0) {
    const TextView rest = drop_while(text, Side::left, [](char32_t code) { return !is_line_break(code); });
    size_t ending = rest.size() > 0 ? character_at(rest.bytes(), 0).size : 0;
    if (rest.bytes().starts_with("\r\n")) ending = 2;
    lines.add(text.slice(0, text.size() - rest.size() + (keep_ends ? ending : 0)));
    text = rest.from(ending);
  }
  return lines;
}

Text replace(TextView text, std::string_view old, TextView replacement, Integer limit) {
  Text result;
  size_t copied = 0;
  for (size_t from = 0; limit-- != 0;) {
    const size_t match = find_first(text.bytes(), old, from);
    if (match == kNotFound) break;
    result.append(text.slice(copied, match));
    result.append(replacement);
    from = copied = match + old.size();
    if (!old.empty()) continue;
    if (from == text.size()) break;
    from += character_at(text.bytes(), from).size;
  }
  result.append(text.from(copied));
  return result;
}

Text change_case(TextView text, Case wanted) {
  Text result;
  char32_t previous = ' ';
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size] = character_at(text.bytes(), offset);
    const bool quoted = text.is_quoted(offset);
    if (wanted == Case::upper || (wanted == Case::words && starts_word(previous))) {
      result.append(to_upper(code), quoted);
    } else if (wanted == Case::title ? !is_cased(previous) : wanted == Case::capitalized && offset == 0) {
      result.append(to_title(code), quoted);
    } else {
      const size_t next = offset + size;
      const bool is_final_sigma = code == kCapitalSigma && is_cased(previous) &&
                                  (next == text.size() || !is_cased(character_at(text.bytes(), next).code));
      result.append(is_final_sigma ? "ς" : to_lower(code), quoted);
    }
    previous = code;
    offset += size;
  }
  return result;
}

Text pad(TextView text, size_t width, TextView fill, Side side) {
  const size_t missing = shortfall(text, width);
  const size_t before = side == Side::both ? missing / 2 : side == Side::left ? missing : 0;
  return surround(text, fill, before, missing - before);
}

Text center(TextView text, size_t width, TextView fill) {
  const size_t missing = shortfall(text, width);
  const size_t before = missing / 2 + (missing & width & 1);  // str.center rounds by the width's parity
  return surround(text, fill, before, missing - before);
}

Value escape_html(const Value& string) {
  if (string.is_markup()) return string;
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  TextView text = string.text();
  Text result;
  for (size_t at; (at = text.bytes().find_first_of(kSpecial)) != kNotFound; text = text.from(at + 1)) {
    result.append(text.slice(0, at));
    result.append(kEntities[kSpecial.find(text.bytes()[at])], text.is_quoted(at));
  }
  result.append(text);
  return Value(std::move(result)).with_markup(true);
}

bool any_character(std::string_view text, bool (*test)(char32_t)) {
  for (size_t offset = 0; offset < text.size();) {
    const Character next = character_at(text, offset);
    if (test(next.code)) return true;
    offset += next.size;
  }
  return false;
}

bool is_all_lower(std::string_view text) {
  return any_character(text, is_lower) && !any_character(text, is_upper);
}
bool is_all_upper(std::string_view text) {
  return any_character(text, is_upper) && !any_character(text, is_lower);
}

}  // namespace turing::jinja
