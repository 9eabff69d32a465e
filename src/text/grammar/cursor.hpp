#pragma once

#include <optional>
#include <string_view>

#include "text/grammar/grammar.hpp"

namespace turing::grammar {

inline constexpr int kMaxGroupDepth = 100;

// Reads what regular expressions and GBNF write alike: escapes, classes and counts.
class Cursor {
 public:
  // Fails unless `source` is UTF-8. Its work counts against the grammar's allowance.
  Cursor(Grammar& grammar, std::string_view source);

  std::string_view rest() const { return rest_; }
  void skip(size_t bytes) { rest_.remove_prefix(bytes); }
  bool take(std::string_view text);
  void expect(std::string_view text);
  [[noreturn]] void refuse(std::string_view why) const;

  // One character, or one escape that stands for a character.
  char32_t character();
  // That, or a class such as [^a-z] or \d.
  CodeSet character_set();
  // * + ? {2} {2,} {,5} {2,5}, if one is next.
  std::optional<Count> count();

 private:
  char32_t raw_character();
  char32_t hexadecimal(size_t digits);
  char32_t unicode_escape();
  std::optional<CodeSet> shorthand();
  CodeSet category();
  CodeSet bracketed();

  Grammar* grammar_;
  std::string_view source_;
  std::string_view rest_;
};

}  // namespace turing::grammar
