#pragma once

#include <string_view>

#include "text/grammar/grammar.hpp"

namespace turing::grammar {

// The rule `root` of a grammar in GBNF. A rule may start with itself, but not by way of another.
Language parse_gbnf(Grammar& grammar, std::string_view source);

}  // namespace turing::grammar
