#pragma once

#include <cstdint>

#include "base/half.hpp"
#include "formats/packing.hpp"

// How weights lie for the CPU, in memory and in files. A matrix is cut into panels of 32 output rows, and a
// panel is a run of the blocks below, each the same size as the 32 stored blocks that it holds. A vector's
// lane is an output row, so no sum crosses lanes, and a narrower instruction set simply reads part of each
// array. Any change here needs a new `layout_name`.
namespace turing {

inline constexpr int kSliceColumns = 32;  // inputs that share an activation scale

// A group is four consecutive inputs. A line gives each row four bytes: a byte for each input of a group.
using PanelLine = uint32_t[kPanelRows];
using PanelBytes = int8_t[kPanelRows];
using PanelHalves = Half[kPanelRows];

template <class Element>
struct PanelFloat {
  Element values[kSliceColumns][kPanelRows];
};

struct PanelF8 {
  float scale[kPanelRows];
  uint16_t pairs[kSliceColumns][kPanelRows];  // an even column's code below the next one's
};

// Every format of integer codes is one kind of scales, and then a line for each bit of each slice's codes.
template <class Scales, int Bits, int Slices = 1>
struct PanelBlock {
  static constexpr int kBits = Bits, kSlices = Slices;

  Scales scales;
  PanelLine codes[Slices][Bits];
};

// Calls `field(line, shift, bits, at)` for each piece of a group's codes: `bits` bits of each byte of a line,
// from bit `shift` up, are the code's from bit `at` up.
template <int Bits, class Field>
constexpr __attribute__((always_inline)) void for_each_code_field(int group, const Field& field) {
  if constexpr (Bits == 8) {
    field(group, 0, 8, 0);
  } else if constexpr (Bits == 6) {
    // Three groups, each below two bits of the fourth.
    const int first = group / 4 * 3;
    if (group % 4 < 3) return field(first + group % 4, 0, 6, 0);
    field(first, 6, 2, 0);
    field(first + 1, 6, 2, 2);
    field(first + 2, 6, 2, 4);
  } else {
    if constexpr (Bits >= 4) field(group % 4, group / 4 * 4, 4, 0);
    if constexpr (Bits < 4) field(group % 2, group / 2 * 2, 2, 0);
    if constexpr (Bits % 2 == 1) field(Bits - 1, group, 1, Bits - 1);
  }
}

// The kinds of scales. A member holds the stored block's member of the same name.
struct PlainScales {
  PanelHalves scale;
};

struct OffsetScales {
  PanelHalves scale;
  PanelHalves offset;
};

struct ZeroScales {
  PanelHalves scale;
  PanelBytes zero;
};

struct ExponentScales {
  PanelBytes exponent;
};

struct ScalesQ2_K {
  PanelHalves scale;
  PanelHalves min_scale;
  PanelBytes parts[16];
};

struct ScalesQ3_K {
  PanelHalves scale;
  PanelBytes parts[12];
};

struct ScalesQ6_K {
  PanelHalves scale;
  PanelBytes part_scales[16];
};

struct ScalesIQ4_XS {
  PanelHalves scale;
  PanelBytes parts[6];
};

struct EightPartScales {
  PanelHalves scale;
  PanelHalves min_scale;
  PanelLine min_nibbles;     // nibble j is the low four bits of slice j's minimum
  PanelBytes part_bytes[8];  // a slice's 6-bit scale, below its minimum's top two bits
};

using PanelQ8_0 = PanelBlock<PlainScales, 8>;
using PanelQ5_0 = PanelBlock<PlainScales, 5>;
using PanelQ4_0 = PanelBlock<PlainScales, 4>;  // and IQ4_NL
using PanelQ5_1 = PanelBlock<OffsetScales, 5>;
using PanelQ4_1 = PanelBlock<OffsetScales, 4>;
using PanelQ6_K = PanelBlock<ScalesQ6_K, 6, 8>;
using PanelQ5_K = PanelBlock<EightPartScales, 5, 8>;
using PanelQ4_K = PanelBlock<EightPartScales, 4, 8>;
using PanelQ3_K = PanelBlock<ScalesQ3_K, 3, 8>;
using PanelQ2_K = PanelBlock<ScalesQ2_K, 2, 8>;
using PanelIQ4_XS = PanelBlock<ScalesIQ4_XS, 4, 8>;
using PanelMXFP4 = PanelBlock<ExponentScales, 4>;
using PanelU8 = PanelBlock<ZeroScales, 8>;
template <int Size>
using PanelU4 = PanelBlock<ZeroScales, 4, Size / kSliceColumns>;

}  // namespace turing
