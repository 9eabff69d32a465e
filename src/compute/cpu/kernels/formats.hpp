#pragma once

#include <type_traits>

#include "compute/cpu/input_slice.hpp"
#include "compute/cpu/kernels/isa.hpp"
#include "formats/blocks.hpp"

// How to read each panel layout. A block holds kSlices slices of kParts parts, and a part's weights are
// scale * (code - zero) - minimum. `part` counts within the block; `row` is a vector's first lane.
namespace turing::cpu {
namespace {

// Unsigned bits of a byte for each row.
TURING_INLINE I32 byte_field(const PanelBytes& bytes, int row, int shift, int bits) {
  return load(bytes + row) >> shift & ((1 << bits) - 1);
}

template <class Scales>
TURING_INLINE F32 scale_of(const Scales& scales, int /*part*/, int row) {
  return load(scales.scale + row);
}

TURING_INLINE F32 scale_of(const ExponentScales& scales, int, int row) {
  const I32 exponent = byte_field(scales.exponent, row, 0, 8);
  return bits_as<F32>(larger((exponent + 1) << 21, (exponent - 1) << 23));  // the first, for subnormals
}

TURING_INLINE F32 scale_of(const ScalesQ2_K& scales, int part, int row) {
  return load(scales.scale + row) * as_floats(byte_field(scales.parts[part], row, 0, 4));
}

TURING_INLINE F32 scale_of(const ScalesQ3_K& scales, int part, int row) {
  const I32 low = byte_field(scales.parts[part & 7], row, part >> 3 << 2, 4);
  const I32 high = byte_field(scales.parts[8 + (part & 3)], row, part >> 2 << 1, 2);
  return load(scales.scale + row) * as_floats((low | high << 4) - 32);
}

TURING_INLINE F32 scale_of(const ScalesIQ4_XS& scales, int part, int row) {
  const I32 low = byte_field(scales.parts[2 + (part >> 1)], row, (part & 1) * 4, 4);
  const I32 high = byte_field(scales.parts[part >> 2], row, (part & 3) * 2, 2);
  return load(scales.scale + row) * as_floats((low | high << 4) - 32);
}

TURING_INLINE F32 scale_of(const EightPartScales& scales, int part, int row) {
  return load(scales.scale + row) * as_floats(byte_field(scales.part_bytes[part], row, 0, 6));
}

TURING_INLINE F32 scale_of(const ScalesQ6_K& scales, int part, int row) {
  return load(scales.scale + row) * as_floats(load(scales.part_scales[part] + row));
}

TURING_INLINE F32 minimum_of(const OffsetScales& scales, int, int row, int /*zero*/) {
  return -load(scales.offset + row);
}

// What the products have not already taken away.
TURING_INLINE F32 minimum_of(const ZeroScales& scales, int, int row, int zero) {
  return load(scales.scale + row) * as_floats(byte_field(scales.zero, row, 0, 8) - zero);
}

TURING_INLINE F32 minimum_of(const ScalesQ2_K& scales, int part, int row, int) {
  return load(scales.min_scale + row) * as_floats(byte_field(scales.parts[part], row, 4, 4));
}

TURING_INLINE F32 minimum_of(const EightPartScales& scales, int part, int row, int) {
  const auto low = bits_as<I32>(load(scales.min_nibbles + row) >> 4 * part & 15);
  return load(scales.min_scale + row) * as_floats(low | (load(scales.part_bytes[part] + row) >> 2 & 48));
}

template <class Panel, int Zero, int Parts = 1>
struct IntegerFormat {
  using Block = Panel;
  using Input = InputSlice;
  static constexpr int kSlices = Panel::kSlices;
  static constexpr int kParts = Parts;
  static constexpr int kGroups = 8 / Parts;
  static constexpr int kZero = Zero;
  static constexpr bool kHasMinimum = requires(Block block) { minimum_of(block.scales, 0, 0, 0); };
  // A ByteDot of four bits takes a whole slice.
  static constexpr int kDotBits = Panel::kBits < 4 ? 5 : Panel::kBits;

  static TURING_INLINE F32 scale(const Block& block, int part, int row) {
    return scale_of(block.scales, part, row);
  }

  static TURING_INLINE F32 minimum(const Block& block, int part, int row) {
    return minimum_of(block.scales, part, row, Zero);
  }

  // -zero * the sum of a part's inputs.
  static TURING_INLINE int32_t offset(const InputSlice& input, int half) {
    static_assert(Zero == 0 ||
                  (Parts == 2 ? Zero == 4 || Zero == 32 : Zero == 8 || Zero == 16 || Zero == 128));
    if constexpr (Zero == 0) return 0;
    if constexpr (Parts == 2) return input.offsets6[half] >> (Zero == 4 ? 3 : 0);
    return Zero == 8 ? input.offset4 : Zero == 16 ? input.offset5 : input.offset8;
  }

  static TURING_INLINE U32 codes(const Block& block, int slice, int group, int row) {
    U32 codes{};
    for_each_code_field<Panel::kBits>(
        group, [&](int line, int shift, int bits, int at) __attribute__((always_inline)) {
          const U32 bytes = load(block.codes[slice][line] + row);
          codes |= (shift < at ? bytes << (at - shift) : bytes >> (shift - at)) &
                   0x01010101U * (((1 << bits) - 1) << at);
        });
    return codes;
  }
};

// Four-bit indices into `Level`, which are turned into codes of `Bits` bits.
template <class Panel, int Bits, int (*Level)(int)>
struct TableFormat : IntegerFormat<Panel, 1 << (Bits - 1)> {
  static constexpr int kDotBits = Bits;
  static constexpr struct Table {
    uint8_t codes[16];
  } kTable = [] {
    Table table{};
    for (int i = 0; i < 16; ++i) table.codes[i] = Level(i) + (1 << (Bits - 1));
    return table;
  }();

  static TURING_INLINE U32 codes(const Panel& block, int slice, int group, int row) {
    return look_up(kTable.codes, IntegerFormat<Panel, 0>::codes(block, slice, group, row));
  }
};

template <class Element>
struct FloatFormat {
  using Block = PanelFloat<Element>;
  using Input = float;
  static constexpr int kSlices = 1;
};

struct FormatF8 {
  using Block = PanelF8;
  using Input = float;
  static constexpr int kSlices = 2;

  // Moves a slice of two vectors' rows into 16-bit floats, where they are 256 times too small.
  static TURING_INLINE void widen(Half (&out)[kSliceColumns][2 * kLanes], const Block& block, int slice,
                                  int row) {
    constexpr int16_t kSignAndMagnitude = ~0x407f;
#pragma GCC unroll 4
    for (int i = 0; i < kSliceColumns / 2; ++i) {
      const auto pairs = load_as<I16>(block.pairs[slice * kSliceColumns / 2 + i] + row);
      const I16 even = pairs << 8 >> 1 & kSignAndMagnitude, odd = pairs >> 1 & kSignAndMagnitude;
      std::memcpy(out[2 * i], &even, sizeof even);
      std::memcpy(out[2 * i + 1], &odd, sizeof odd);
    }
  }

  static TURING_INLINE F32 scale(const Block& block, int row) { return load(block.scale + row) * 256.0F; }
};

template <class Format>
concept ReadsSlices = std::is_same_v<typename Format::Input, InputSlice>;

// Calls `body.operator()<Format>()`.
template <class Body>
TURING_INLINE void with_format(ElementType type, const Body& body) {
  using enum ElementType;
  switch (type) {
    case kF32: return body.template operator()<FloatFormat<float>>();
    case kF16: return body.template operator()<FloatFormat<Half>>();
    case kBF16: return body.template operator()<FloatFormat<BFloat>>();
    case kF8_G64: return body.template operator()<FormatF8>();
    case kQ8_0: return body.template operator()<IntegerFormat<PanelQ8_0, 128>>();
    case kQ5_0: return body.template operator()<IntegerFormat<PanelQ5_0, 16>>();
    case kQ4_0: return body.template operator()<IntegerFormat<PanelQ4_0, 8>>();
    case kQ5_1: return body.template operator()<IntegerFormat<PanelQ5_1, 0>>();
    case kQ4_1: return body.template operator()<IntegerFormat<PanelQ4_1, 0>>();
    case kQ6_K: return body.template operator()<IntegerFormat<PanelQ6_K, 32, 2>>();
    case kQ5_K: return body.template operator()<IntegerFormat<PanelQ5_K, 0>>();
    case kQ4_K: return body.template operator()<IntegerFormat<PanelQ4_K, 0>>();
    case kQ3_K: return body.template operator()<IntegerFormat<PanelQ3_K, 4, 2>>();
    case kQ2_K: return body.template operator()<IntegerFormat<PanelQ2_K, 0, 2>>();
    case kU8_G32: return body.template operator()<IntegerFormat<PanelU8, 128>>();
    case kU4_G32: return body.template operator()<IntegerFormat<PanelU4<32>, 0>>();
    case kU4_G128: return body.template operator()<IntegerFormat<PanelU4<128>, 0>>();
    case kIQ4_NL: return body.template operator()<TableFormat<PanelQ4_0, 8, iq4_level>>();
    case kIQ4_XS: return body.template operator()<TableFormat<PanelIQ4_XS, 8, iq4_level>>();
    case kMXFP4: return body.template operator()<TableFormat<PanelMXFP4, 5, mxfp4_level>>();
  }
}

}  // namespace
}  // namespace turing::cpu
