#pragma once

#include <cstddef>
#include <cstdint>

#include "base/half.hpp"

// How weights lie in memory. A matrix is cut into panels of 32 output rows, and a panel is a run of the
// blocks below, each the same size as the 32 file blocks that it holds. A vector's lane is an output
// row, so no sum crosses lanes, and a narrower instruction set simply reads part of each array.
namespace turing::cpu {

inline constexpr int kPanelRows = 32;
inline constexpr int kSliceColumns = 32;  // inputs that share an activation scale

// A group is four consecutive inputs. A line gives each row four bytes: a byte for each input of a group.
using Line = uint32_t[kPanelRows];

template <class Element>
struct PanelFloat {
  Element values[kSliceColumns][kPanelRows];
};

struct PanelQ8_0 {
  Half scale[kPanelRows];
  Line codes[8];
};

struct PanelQ4_0 {
  Half scale[kPanelRows];
  Line nibbles[4];  // group g below group g + 4
};

struct PanelQ5_0 {
  Half scale[kPanelRows];
  Line high_bits;  // bit g of a byte belongs to group g
  Line nibbles[4];
};

struct PanelQ4_K {
  Half scale[kPanelRows];
  Half min_scale[kPanelRows];
  Line min_nibbles;                  // nibble j is the low four bits of slice j's minimum
  int8_t part_bytes[8][kPanelRows];  // a slice's 6-bit scale, below its minimum's top two bits
  Line nibbles[8][4];
};

struct PanelQ6_K {
  Half scale[kPanelRows];
  int8_t part_scales[16][kPanelRows];
  Line codes[16][3];  // three groups, each below two bits of the fourth
};

// 32 activations as `scale * code`, with the sums that undo each format's unsigned weights.
struct alignas(64) InputSlice {
  uint32_t groups[8];  // four signed codes each
  float scale;
  float negated_sum;    // -scale * sum of codes
  int32_t offset4;      // -8 * sum of codes
  int32_t offset5;      // -16 * ...
  int32_t offset8;      // -128 * ...
  int32_t offsets6[2];  // -32 * the sum of each half
};

}  // namespace turing::cpu
