#include "text/grammar/regex.hpp"

#include <algorithm>
#include <utility>

#include "text/grammar/cursor.hpp"

namespace turing::grammar {
namespace {

using enum Language;

// An assertion depends on what is around it, so it stays a tree until that is known. All else is built as
// it is read.
struct Term {
  enum class Kind : uint8_t { kBuilt, kSequence, kEither, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kBuilt;
  Language built = kEmpty;
  std::vector<Term> parts;

  bool is_built() const { return kind == Kind::kBuilt; }
};
using enum Term::Kind;

class RegexParser {
 public:
  RegexParser(Grammar& grammar, std::string_view source) : grammar_(grammar), cursor_(grammar, source) {}

  Term whole() {
    Term term = alternatives(0);
    if (!cursor_.rest().empty()) cursor_.refuse("a ')' has no '('");
    return term;
  }

 private:
  Term alternatives(int depth) {
    if (depth > kMaxGroupDepth) cursor_.refuse(fmt::format("groups nest more than {} deep", kMaxGroupDepth));
    std::vector<Term> options;
    do options.push_back(sequence(depth));
    while (cursor_.take("|"));
    if (!std::ranges::all_of(options, &Term::is_built)) return {kEither, kEmpty, std::move(options)};
    std::vector<Language> built(options.size());
    std::ranges::transform(options, built.begin(), &Term::built);
    return {kBuilt, grammar_.either(std::move(built))};
  }

  Term sequence(int depth) {
    std::vector<Term> parts;
    while (!cursor_.rest().empty() && cursor_.rest()[0] != '|' && cursor_.rest()[0] != ')')
      parts.push_back(repeated(atom(depth)));
    if (!std::ranges::all_of(parts, &Term::is_built)) return {kSequence, kEmpty, std::move(parts)};
    Language built = kEmpty;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part)
      built = grammar_.sequence({part->built, built});
    return {kBuilt, built};
  }

  Term repeated(Term term) {
    const std::optional<Count> count = cursor_.count();
    if (!count) return term;
    cursor_.take("?");  // a lazy count matches the same texts
    if (term.is_built()) return {kBuilt, grammar_.repeat(term.built, *count)};
    if (*count != Count{0, 1}) cursor_.refuse("an anchor or a look-ahead cannot be repeated");
    return {kEither, kEmpty, {std::move(term), Term()}};
  }

  Term atom(int depth) {
    grammar_.spend();
    if (cursor_.count()) cursor_.refuse("a count follows nothing");
    if (cursor_.take("^") || cursor_.take("\\A")) return {kStart};
    if (cursor_.take("$") || cursor_.take("\\Z") || cursor_.take("\\z")) return {kEnd};
    if (cursor_.take("(")) return group(depth);
    static const CodeSet kNoLineEnd = CodeSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.complement();
    return {kBuilt, grammar_.character_of(cursor_.take(".") ? kNoLineEnd : cursor_.character_set())};
  }

  Term group(int depth) {
    const Term::Kind kind = cursor_.take("?=") ? kAhead : cursor_.take("?!") ? kNotAhead : kSequence;
    if (kind == kSequence) skip_group_label();
    Term inner = alternatives(depth + 1);
    cursor_.expect(")");
    return kind == kSequence ? inner : Term{kind, kEmpty, {std::move(inner)}};
  }

  void skip_group_label() {
    if (cursor_.take("?<=") || cursor_.take("?<!")) cursor_.refuse("look-behind is not supported");
    if (cursor_.take("?<") || cursor_.take("?P<")) {
      while (!cursor_.take(">")) cursor_.character();
    } else if (!cursor_.take("?:") && cursor_.take("?")) {
      cursor_.refuse("flags are not supported");
    }
  }

  Grammar& grammar_;
  Cursor cursor_;
};

// Whether nothing comes before a term.
enum class AtStart : uint8_t { kYes, kNo, kMaybe };

AtStart start_after(Grammar& grammar, const Term& term, AtStart before) {
  if (term.kind == kSequence) {
    for (const Term& part : term.parts) before = start_after(grammar, part, before);
    return before;
  }
  if (before == AtStart::kNo || (term.kind != kBuilt && term.kind != kEither)) return before;
  return term.is_built() && !grammar.may_end(term.built) ? AtStart::kNo : AtStart::kMaybe;
}

// `term`, and then `rest`, which runs to the end of the text.
Language followed_by(Grammar& grammar, const Term& term, Language rest, AtStart at_start) {
  const auto ahead = [&] { return followed_by(grammar, term.parts.front(), grammar.any_text(), at_start); };
  switch (term.kind) {
    case kBuilt: return grammar.sequence({term.built, rest});
    case kStart:
      if (at_start == AtStart::kMaybe) fail("a '^' after something optional is not supported");
      return at_start == AtStart::kYes ? rest : kNothing;
    case kEnd: return grammar.both(rest, kEmpty);
    case kAhead: return grammar.both(rest, ahead());
    case kNotAhead: return grammar.both(rest, grammar.complement(ahead()));
    case kEither: {
      std::vector<Language> options;
      options.reserve(term.parts.size());
      for (const Term& part : term.parts) options.push_back(followed_by(grammar, part, rest, at_start));
      return grammar.either(std::move(options));
    }
    case kSequence: break;
  }
  std::vector<AtStart> starts{at_start};
  for (const Term& part : term.parts) starts.push_back(start_after(grammar, part, starts.back()));
  for (size_t index = term.parts.size(); index-- > 0;)
    rest = followed_by(grammar, term.parts[index], rest, starts[index]);
  return rest;
}

}  // namespace

Language matching(Grammar& grammar, std::string_view regex) {
  return followed_by(grammar, RegexParser(grammar, regex).whole(), kEmpty, AtStart::kYes);
}

Language with_match(Grammar& grammar, std::string_view regex) {
  const Term term = RegexParser(grammar, regex).whole();
  const Language any = grammar.any_text();
  if (term.is_built()) return grammar.sequence({any, term.built, any});
  return grammar.either(
      {followed_by(grammar, term, any, AtStart::kYes),
       grammar.sequence({grammar.sized(any, {1}), followed_by(grammar, term, any, AtStart::kNo)})});
}

}  // namespace turing::grammar
