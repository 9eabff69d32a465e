#pragma once

#include <algorithm>
#include <limits>

namespace turing::grammar {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

// How many of something there may be.
struct Count {
  int least = 0;
  int most = kUnbounded;

  bool operator==(const Count&) const = default;
  bool is_possible() const { return least <= most; }
  Count within(Count other) const { return {std::max(least, other.least), std::min(most, other.most)}; }
  // What is left once `used` are there.
  Count after(int used) const { return {std::max(least - used, 0), most == kUnbounded ? most : most - used}; }
};

}  // namespace turing::grammar
