#pragma once

#include <cmath>
#include <vector>

#include "compute/operands.hpp"

namespace turing {

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double scale_and_cap(Scaling scaling, double x) {
  x *= scaling.factor;
  return scaling.cap == 0 ? x : scaling.cap * std::tanh(x / scaling.cap);
}

inline Rows as_row(std::vector<float>& values) { return {values.data(), 1, static_cast<int>(values.size())}; }

}  // namespace turing
