#pragma once

#include <vector>

#include "text/grammar/grammar.hpp"

namespace turing::schema {

// The members of an object, or the items of a set.
struct Members {
  struct Named {
    grammar::Language text;
    bool required;
  };

  std::vector<Named> named;                               // each comes at most once
  grammar::Language other = grammar::Language::kNothing;  // may come again and again
  grammar::Count count;
  grammar::Language separator = grammar::Language::kEmpty;
  bool keeps_order = false;  // of those that are required; the rest may come anywhere
};

// In any order. There are too many orders to write out, so only those that a reply starts on are built.
grammar::Language arrangements(grammar::Grammar& grammar, Members members);

}  // namespace turing::schema
