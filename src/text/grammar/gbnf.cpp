#include "text/grammar/gbnf.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>
#include <string>

#include "text/grammar/cursor.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::grammar {
namespace {

using enum Language;
using Items = std::vector<Language>;

class GbnfParser {
 public:
  GbnfParser(Grammar& grammar, std::string_view source) : grammar_(grammar), cursor_(grammar, source) {}

  Language root() {
    for (skip_blanks(); !cursor_.rest().empty();) define();
    const Language root = rule("root").reference;
    for (const auto& [name, rule] : rules_) {
      if (!rule.body->has_value()) fail("the rule {} is not defined", tokenizer::excerpt(name));
    }
    for (const auto& [name, rule] : rules_) check_start(name, rule.reference);
    return root;
  }

 private:
  struct Rule {
    Language reference = kNothing;
    std::shared_ptr<std::optional<Language>> body;
  };

  const Rule& rule(std::string_view name) {
    Rule& known = rules_[name];
    if (known.body) return known;
    known.body = std::make_shared<std::optional<Language>>();
    known.reference = grammar_.deferred([body = known.body] { return body->value_or(kNothing); });
    return known;
  }

  void check_start(std::string_view name, Language reference) {
    try {
      grammar_.may_end(reference);
    } catch (const TooComplex&) {
      if (grammar_.steps_left() < 0) throw;
      fail(
          "the rule {} leads to left recursion, which is supported only where a rule starts with its own "
          "name",
          tokenizer::excerpt(name));
    }
  }

  void skip_blanks() {
    while (true) {
      const std::string_view rest = cursor_.rest();
      const size_t end = rest.starts_with('#') ? rest.find('\n') : rest.find_first_not_of(" \t\r\n");
      if (rest.empty() || end == 0) return;
      cursor_.skip(std::min(end, rest.size()));
    }
  }

  bool take(std::string_view sign) {
    const bool is_there = cursor_.take(sign);
    skip_blanks();
    return is_there;
  }

  std::string_view take_name() {
    const std::string_view rest = cursor_.rest();
    const auto in_name = [](unsigned char byte) {
      return std::isalnum(byte) != 0 || byte == '-' || byte == '_';
    };
    const std::string_view name(rest.begin(), std::ranges::find_if_not(rest, in_name));
    take(name);
    return name;
  }

  bool at_definition() {
    const Cursor before = cursor_;
    const bool is_one = !take_name().empty() && take("::=");
    cursor_ = before;
    return is_one;
  }

  // `a ::= a x | y` becomes `y x*`.
  void define() {
    if (!at_definition()) cursor_.refuse("a GBNF rule, name ::= ..., is expected");
    const std::string_view name = take_name();
    const Rule& own = rule(name);
    if (own.body->has_value())
      cursor_.refuse(fmt::format("the rule {} is defined again", tokenizer::excerpt(name)));
    take("::=");
    std::vector<Language> starts, additions;
    do {
      Items items = sequence(0);
      const bool recurs = !items.empty() && items.front() == own.reference;
      if (recurs) items.erase(items.begin());
      (recurs ? additions : starts).push_back(joined(items));
    } while (take("|"));
    *own.body = grammar_.sequence({grammar_.either(starts), grammar_.repeat(grammar_.either(additions))});
    if (*own.body == kNothing) fail("the rule {} matches no text", tokenizer::excerpt(name));
  }

  Language joined(const Items& items) {
    Language whole = kEmpty;
    for (auto item = items.rbegin(); item != items.rend(); ++item) whole = grammar_.sequence({*item, whole});
    return whole;
  }

  Items sequence(int depth) {
    Items items;
    while (!cursor_.rest().empty() && cursor_.rest()[0] != '|' && cursor_.rest()[0] != ')' &&
           !at_definition()) {
      grammar_.spend();
      Language item = atom(depth);
      for (skip_blanks(); const std::optional<Count> count = cursor_.count(); skip_blanks())
        item = grammar_.repeat(item, *count);
      items.push_back(item);
    }
    return items;
  }

  Language atom(int depth) {
    if (cursor_.rest().starts_with('[')) return grammar_.character_of(cursor_.character_set());
    if (cursor_.take(".")) return grammar_.character_of(CodeSet().complement());
    if (cursor_.take("\"")) return quoted();
    if (take("(")) return group(depth + 1);
    const std::string_view name = take_name();
    if (name.empty()) cursor_.refuse("a string, a class, a group or a rule's name is expected");
    return rule(name).reference;
  }

  Language quoted() {
    std::string text;
    while (!cursor_.take("\"")) tokenizer::append_utf8(cursor_.character(), text);
    if (!is_utf8(text)) cursor_.refuse("a string holds half of a surrogate pair");
    return grammar_.literal(text);
  }

  Language group(int depth) {
    if (depth > kMaxGroupDepth) cursor_.refuse(fmt::format("groups nest more than {} deep", kMaxGroupDepth));
    std::vector<Language> options;
    do options.push_back(joined(sequence(depth)));
    while (take("|"));
    cursor_.expect(")");
    return grammar_.either(std::move(options));
  }

  Grammar& grammar_;
  Cursor cursor_;
  std::map<std::string_view, Rule> rules_;
};

}  // namespace

Language parse_gbnf(Grammar& grammar, std::string_view source) {
  return GbnfParser(grammar, without_byte_order_mark(source)).root();
}

}  // namespace turing::grammar
