#pragma once

#include <cstdint>

#include "formats/panels.hpp"

namespace turing::cpu {

// 32 activations as `scale * code`, with the sums that undo each format's unsigned weights.
struct alignas(64) InputSlice {
  uint32_t groups[8];  // four signed codes each
  float scale;
  float negated_sum;      // -scale * sum of codes
  float negated_low_sum;  // the same, of the first half
  int32_t offset4;        // -8 * sum of codes
  int32_t offset5;        // -16 * ...
  int32_t offset8;        // -128 * ...
  int32_t offsets6[2];    // -32 * the sum of each half
};

// Weights that are floats, of however few bits, take their input as floats.
constexpr bool reads_slices(ElementType type) { return is_quantised(type) && type != ElementType::kF8_G64; }

}  // namespace turing::cpu
