#include "text/binding/replies.hpp"

namespace turing::binding {
namespace {

using enum Language;
using Start = ReplyForm::Start;

class Composer {
 public:
  Composer(Grammar& grammar, const ReplyForm& form, const ReplyContents& contents)
      : grammar_(grammar),
        form_(form),
        contents_(contents),
        syntax_(form.syntax->calls),
        marks_(form.syntax->thought.value_or(ThoughtSyntax())),
        gap_(gap(grammar)),
        calls_(unopened_calls()) {}

  Language reply() {
    const Language opened_calls = grammar_.sequence({of(syntax_.open), calls_});
    if (form_.start == Start::kInAnswer) {
      if (form_.must_call) return opened_calls;
      return contents_.answer ? bound_answer() : free_answer();
    }
    const Language calls = grammar_.either({opened_calls, syntax_.may_start_bare ? calls_ : kNothing});
    const auto rest = [&](bool follows_thought) {
      return grammar_.either(
          {grammar_.sequence({gap_, calls}), form_.must_call ? kNothing : answer(follows_thought)});
    };
    if (form_.start == Start::kBeforeAnswer || marks_.open.empty()) return rest(false);

    const Language thought =
        grammar_.sequence({text_without(of(marks_.close)), of(marks_.close), rest(true)});
    if (form_.start == Start::kInThought) return thought;
    return grammar_.either({grammar_.sequence({gap_, of(marks_.open), thought}),
                            not_opening_with(rest(false), of(marks_.open))});
  }

 private:
  Language of(const Mark& mark) { return language_of(grammar_, mark); }
  Language text_without(Language part) { return grammar_.except(kAnything, grammar_.containing(part)); }
  Language not_opening_with(Language text, Language mark) {
    return not_starting_with(grammar_, text, grammar_.sequence({grammar_.repeat(space(grammar_)), mark}));
  }

  Language unopened_calls() {
    const Language call =
        grammar_.sequence({language_of(grammar_, syntax_.header, contents_.calls), of(syntax_.footer)});
    const Language more = grammar_.repeat(grammar_.sequence({of(syntax_.separator), call}));
    return grammar_.sequence(
        {call, syntax_.parallel && contents_.parallel ? more : kEmpty, of(syntax_.close)});
  }

  Language answer(bool follows_thought) {
    Language answer = contents_.answer ? bound_answer() : free_answer();
    // A model that knows its tools only from the prompt, and may not call, would start on the tag anyway and
    // then make up another.
    if (!contents_.answer && contents_.calls.empty() && !form_.syntax->knows_tools)
      answer = not_opening_with(answer, grammar_.literal("<"));
    if (form_.answer == ReplyForm::Answer::kJson) answer = grammar_.sequence({gap_, answer});
    answer = grammar_.sequence({follows_thought ? gap_ : kEmpty, of(marks_.answer_open), answer});
    return syntax_.may_start_bare ? not_opening_with(answer, bare_call_start()) : answer;
  }

  // With a tool's name, since an answer may well be JSON that starts as a call does.
  Language bare_call_start() {
    std::vector<Named> names = contents_.calls;
    for (Named& named : names) named.rest = kEmpty;
    return language_of(grammar_, syntax_.header, names);
  }

  Language bound_answer() {
    const Language trigger = contents_.calls.empty() ? kNothing : grammar_.literal(syntax_.trigger);
    return grammar_.sequence({not_opening_with(contents_.answer.value_or(kNothing), trigger),
                              grammar_.optional(of(marks_.answer_close))});
  }

  // A model that may not close the tag would go on with attributes, and write its call as text.
  Language free_answer() {
    const std::string& tag = syntax_.trigger;
    return grammar_.sequence(
        {text_without(grammar_.literal(tag.substr(0, tag.size() - (tag.ends_with('>') ? 1 : 0)))),
         grammar_.optional(grammar_.sequence({of(syntax_.open), calls_}))});
  }

  Grammar& grammar_;
  const ReplyForm& form_;
  const ReplyContents& contents_;
  const CallSyntax& syntax_;
  const ThoughtSyntax marks_;
  Language gap_;
  Language calls_;  // without their opening
};

}  // namespace

Language reply_language(Grammar& grammar, const ReplyForm& form, const ReplyContents& contents) {
  if (form.syntax != nullptr) return Composer(grammar, form, contents).reply();
  const bool is_json = form.answer == ReplyForm::Answer::kJson;
  return grammar.sequence({is_json ? gap(grammar) : kEmpty, contents.answer.value_or(kAnything)});
}

}  // namespace turing::binding
