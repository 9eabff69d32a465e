#pragma once

#include <vector>

#include "models/geometry.hpp"

namespace turing {

// Rotary position embedding, after any scaling.
struct Rope {
  std::vector<float> frequencies;  // radians a position, for each pair of a head
  float scale = 1;                 // of both queries and keys
  int context = 0;                 // which YaRN may extend
};

Rope read_rope(const Settings& settings, const Geometry& geometry);

}  // namespace turing
