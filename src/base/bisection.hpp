#pragma once

#include <numeric>

#include "base/function_ref.hpp"

namespace turing {

// The last number from 1 on that `fits`, or 0.
inline int largest_up_to(int most, FunctionRef<bool(int)> fits) {
  int fitting = 0;
  for (int beyond = most + 1; beyond - fitting > 1;) {
    const int middle = std::midpoint(fitting, beyond);
    (fits(middle) ? fitting : beyond) = middle;
  }
  return fitting;
}

}  // namespace turing
