#pragma once

#include <string>

#include "text/grammar/grammar.hpp"
#include "text/reply/demands.hpp"

namespace turing::binding {

struct Answer {
  grammar::Language language = grammar::Language::kNothing;
  std::string empty_json;  // for JSON: what stands for an answer that never began
};

// Of a format other than plain text. Throws `UnmetDemand`.
Answer answer_of(grammar::Grammar& grammar, const Format& format);

// For a model that thinks, since white space between a thought and its answer is dropped. Throws
// `UnmetDemand`.
grammar::Language without_opening_space(grammar::Grammar& grammar, grammar::Language answer,
                                        const Format& format);

}  // namespace turing::binding
