#pragma once

#include <vector>

#include "text/grammar/grammar.hpp"
#include "text/reply/syntax.hpp"

// A syntax's marks as languages.
namespace turing::binding {

using grammar::Grammar;
using grammar::Language;

// One character of white space, and the few that a model may write between marks.
Language space(Grammar& grammar);
Language gap(Grammar& grammar);

// Up to the `@` of each way that has one.
Language language_of(Grammar& grammar, const Mark& mark);

// The mark with one of the names for its `@`, and then what follows that name.
struct Named {
  Language name;
  Language rest;
};
Language language_of(Grammar& grammar, const Mark& mark, const std::vector<Named>& names);

// `language`, but for its texts that start with one of `start`.
Language not_starting_with(Grammar& grammar, Language language, Language start);

}  // namespace turing::binding
