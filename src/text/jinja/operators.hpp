#pragma once

#include "text/jinja/value.hpp"

// Python's operators.
namespace turing::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  not_in,
};

Value apply_operator(Operator op, const Value& left, const Value& right);
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
Integer truncate(double real);

// The positions of `keys` in ascending or descending order; equal keys keep theirs.
std::vector<size_t> sorted_order(const List& keys, bool descending = false);

}  // namespace turing::jinja
