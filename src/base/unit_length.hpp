#pragma once

#include <cmath>
#include <numeric>
#include <span>

namespace turing {

// Scales to a length of 1, and leaves zeros as they are.
inline void normalize(std::span<float> vector) {
  const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  if (length == 0) return;
  for (float& value : vector) value = static_cast<float>(value / length);
}

}  // namespace turing
