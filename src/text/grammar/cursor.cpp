#include "text/grammar/cursor.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <string>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::grammar {
namespace {

using Ranges = std::vector<CodeSet::Range>;

// By general category: "Lu", and "L" for all letters.
const std::map<std::string, Ranges, std::less<>>& categories() {
  static const auto all = [] {
    std::map<std::string, Ranges, std::less<>> found;
    char32_t start = 0;
    for (char32_t code = 1; code <= 0x110000; ++code) {
      const auto category = [](char32_t of) { return utf8proc_category(static_cast<int32_t>(of)); };
      if (code < 0x110000 && category(code) == category(start)) continue;
      const std::string name = utf8proc_category_string(static_cast<int32_t>(start));
      for (const std::string& key : {name, name.substr(0, 1)}) found[key].emplace_back(start, code - 1);
      start = code;
    }
    return found;
  }();
  return all;
}

// Takes a decimal number from the front of `text`, if there is one.
std::optional<int> take_number(std::string_view& text) {
  unsigned value = kUnbounded;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  if (end == text.data()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return static_cast<int>(std::min<unsigned>(value, kUnbounded - 1));
}

}  // namespace

Cursor::Cursor(Grammar& grammar, std::string_view source)
    : grammar_(&grammar), source_(source), rest_(source) {
  tokenizer::require_utf8(source, "it");
}

bool Cursor::take(std::string_view text) {
  if (!rest_.starts_with(text)) return false;
  skip(text.size());
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!take(text)) refuse(fmt::format("'{}' is missing", text));
}

void Cursor::refuse(std::string_view why) const {
  const std::string_view read = source_.substr(0, source_.size() - rest_.size());
  const std::string_view line = read.substr(read.rfind('\n') + 1);
  const auto column = std::ranges::count_if(line, starts_character) + 1;
  if (source_.find('\n') == source_.npos) fail("{} at column {}", why, column);
  fail("{} at line {}, column {}", why, std::ranges::count(read, '\n') + 1, column);
}

char32_t Cursor::raw_character() {
  if (rest_.empty()) refuse("it ends too soon");
  grammar_->spend();
  const Character next = character_at(rest_, 0);
  skip(next.size);
  return next.code;
}

char32_t Cursor::hexadecimal(size_t digits) {
  uint32_t code = 0;
  const std::string_view text = rest_.substr(0, digits);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
  if (error != std::errc() || static_cast<size_t>(end - text.data()) != digits || code > 0x10FFFF)
    refuse("an escape lacks its hexadecimal code");
  skip(digits);
  return code;
}

char32_t Cursor::unicode_escape() {
  if (take("{")) {
    const char32_t code = hexadecimal(rest_.find('}'));
    expect("}");
    return code;
  }
  const char32_t code = hexadecimal(4);
  Cursor ahead = *this;
  if (code >> 10 != 0xD800 >> 10 || !ahead.take("\\u")) return code;
  const char32_t low = ahead.hexadecimal(4);
  if (low >> 10 != 0xDC00 >> 10) return code;
  *this = ahead;
  return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
}

char32_t Cursor::character() {
  if (!take("\\")) return raw_character();
  switch (const char32_t letter = raw_character()) {
    case '0': return 0;
    case 't': return '\t';
    case 'n': return '\n';
    case 'v': return '\v';
    case 'f': return '\f';
    case 'r': return '\r';
    case 'x': return hexadecimal(2);
    case 'u': return unicode_escape();
    case 'U': return hexadecimal(8);
    default:
      if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0)
        refuse(fmt::format("the escape \\{} is not supported", static_cast<char>(letter)));
      return letter;
  }
}

CodeSet Cursor::category() {
  expect("{");
  const std::string_view name = rest_.substr(0, rest_.find('}'));
  const auto found = categories().find(name);
  if (found == categories().end())
    refuse(fmt::format("{} is not a general category, such as L or Nd", tokenizer::excerpt(name)));
  skip(name.size());
  expect("}");
  grammar_->spend(2 * std::ssize(found->second));
  return CodeSet(found->second);
}

// As ECMAScript defines them, which JSON Schema follows.
std::optional<CodeSet> Cursor::shorthand() {
  constexpr std::string_view kLetters = "dwspDWSP";
  const size_t index = rest_.size() >= 2 && rest_[0] == '\\' ? kLetters.find(rest_[1]) : kLetters.npos;
  if (index == kLetters.npos) return std::nullopt;
  skip(2);
  CodeSet set;
  switch (kLetters[index % 4]) {
    case 'd': set = {{'0', '9'}}; break;
    case 'w': set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; break;
    case 'p': set = category(); break;
    default:
      set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
             {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  return index < 4 ? set : set.complement();
}

CodeSet Cursor::bracketed() {
  const bool is_negated = take("^");
  Ranges ranges;
  while (!take("]")) {
    grammar_->spend();
    if (const std::optional<CodeSet> set = shorthand()) {
      ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
      continue;
    }
    const char32_t low = character();
    Cursor ahead = *this;
    const bool is_range = ahead.take("-") && !ahead.take("]") && !ahead.shorthand();
    if (is_range) skip(1);
    const char32_t high = is_range ? character() : low;
    if (high < low) refuse("a range runs backwards");
    ranges.emplace_back(low, high);
  }
  const CodeSet set(std::move(ranges));
  return is_negated ? set.complement() : set;
}

CodeSet Cursor::character_set() {
  if (take("[")) return bracketed();
  if (std::optional<CodeSet> set = shorthand()) return *std::move(set);
  const char32_t code = character();
  return {{code, code}};
}

std::optional<Count> Cursor::count() {
  if (take("*")) return Count{};
  if (take("+")) return Count{1};
  if (take("?")) return Count{0, 1};
  Cursor ahead = *this;
  if (!ahead.take("{")) return std::nullopt;
  const std::optional<int> least = take_number(ahead.rest_);
  const std::optional<int> most = ahead.take(",") ? take_number(ahead.rest_) : least;
  if (!(least || most) || !ahead.take("}")) return std::nullopt;
  *this = ahead;
  const Count count{least.value_or(0), most.value_or(kUnbounded)};
  if (!count.is_possible()) refuse("a count runs backwards");
  return count;
}

}  // namespace turing::grammar
