#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "text/grammar/grammar.hpp"

namespace turing::schema {

// A number in units of 10^-17, which makes decimals exact.
__extension__ using Fixed = __int128;

struct NumberRange {
  static constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

  // Both count. Each is a double or a 64-bit integer.
  long double least = -kInfinity;
  long double most = kInfinity;
  Fixed step = 1;  // it holds only multiples of this

  bool operator==(const NumberRange&) const = default;
};

// The nearest bounds that exclude `value`, even for a reader who rounds to doubles.
long double above(long double value);
inline long double below(long double value) { return -above(-value); }

// Absent when it is not positive, or has too many digits.
std::optional<Fixed> step_of(long double multiple);

// Each is a union of ranges.
std::vector<NumberRange> intersect(const std::vector<NumberRange>& ones,
                                   const std::vector<NumberRange>& others);
// What lies between and beyond them, whatever their steps.
std::vector<NumberRange> gaps_of(std::vector<NumberRange> ranges);

// Their JSON. Only numbers without bounds may have an exponent.
grammar::Language numerals(grammar::Grammar& grammar, const NumberRange& range, bool integers);

}  // namespace turing::schema
