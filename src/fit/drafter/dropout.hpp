#pragma once

#include <cstdint>
#include <span>

#include "compute/sampling/race.hpp"

namespace turing::drafter {

// Zeroes a share of an array's numbers, and keeps their expectation. Which ones depends on the key and on
// their places alone, so a gradient can lose the same.
struct Dropout {
  float share;
  uint64_t key;

  void apply(std::span<float> values, int row) const {
    const auto least = static_cast<uint32_t>(share * 0x1p31F);
    const float scale = 1 / (1 - share);
    const uint64_t own_key = key;
    for (auto place = static_cast<uint32_t>(row * values.size()); float& value : values)
      value *= race::lot(place++, own_key) >= least ? scale : 0;
  }
};

}  // namespace turing::drafter
