#pragma once

#include <map>
#include <string>

#include "base/json.hpp"
#include "text/binding/marks.hpp"
#include "text/reply/syntax.hpp"

namespace turing::binding {

// Borrows from a request's tools.
struct Tool {
  std::string_view name;
  const Json* parameters;  // may be null
  bool strict;
  int index;  // in the request
};

// What a tagged argument may be.
struct ArgumentType {
  bool may_be_string = false;
  Language json = Language::kNothing;
};

struct Arguments {
  Language language;  // as the syntax writes them
  std::map<std::string, ArgumentType, std::less<>> named;
  ArgumentType others;
};

// A strict tool's schema is enforced whole, or refused by `UnmetDemand`. Any other's is enforced as far as it
// can be.
Arguments arguments_of(Grammar& grammar, const Tool& tool, const CallSyntax& syntax);

}  // namespace turing::binding
