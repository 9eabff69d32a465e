#pragma once

#include <cmath>
#include <vector>

#include "compute/codebooks.hpp"

namespace turing {

// Codebooks that need no fit: each is a sunflower's spiral, spread for a Gaussian.
inline std::vector<pairs::Point> spiral_points() {
  std::vector<pairs::Point> points(1);
  for (int count = 2; count <= 1 << pairs::kMostBits; count *= 2) {
    for (int index = 0; index < count; ++index) {
      const double radius = std::sqrt(-4 * std::log(1 - (index + 0.5) / (count + 1))),
                   angle = 2.39996323 * index;
      points.push_back(
          {static_cast<float>(radius * std::cos(angle)), static_cast<float>(radius * std::sin(angle))});
    }
  }
  return points;
}

inline std::vector<float> halving_errors() {
  std::vector<float> errors{1};
  while (errors.size() <= pairs::kMostBits) errors.push_back(errors.back() / 2);
  return errors;
}

}  // namespace turing
