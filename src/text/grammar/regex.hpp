#pragma once

#include <string_view>

#include "text/grammar/grammar.hpp"

// ECMAScript's regular expressions, without back references, look-behind, word boundaries and flags.
namespace turing::grammar {

// The texts that match from end to end.
Language matching(Grammar& grammar, std::string_view regex);
// The texts with a match somewhere in them, as for JSON Schema's `pattern`.
Language with_match(Grammar& grammar, std::string_view regex);

}  // namespace turing::grammar
