#pragma once

#include "base/element_type.hpp"
#include "compute/cpu/kernels/isa.hpp"
#include "compute/cpu/panels.hpp"

// How to read each panel layout. A block holds kSlices slices of kParts parts, and a part's weights are
// scale * (code - zero) - minimum. `part` counts within the block; `row` is a vector's first lane.
namespace turing::cpu {
namespace {

template <class Element>
struct FloatFormat {
  using Block = PanelFloat<Element>;
  static constexpr bool kQuantised = false;
  static constexpr int kSlices = 1;
};

template <class Panel, int Bits, int Slices = 1, int Parts = 1>
struct QuantisedFormat {
  using Block = Panel;
  static constexpr bool kQuantised = true;
  static constexpr bool kHasMinimum = false;
  static constexpr int kBits = Bits;
  static constexpr int kZero = 1 << (Bits - 1);
  static constexpr int kSlices = Slices;
  static constexpr int kParts = Parts;
  static constexpr int kGroups = 8 / Parts;

  static TURING_INLINE F32 scale(const Block& block, int /*part*/, int row) {
    return load(block.scale + row);
  }
};

TURING_INLINE U32 nibbles(const Line (&lines)[4], int group, int row) {
  return load(lines[group % 4] + row) >> (group / 4 * 4) & 0x0f0f0f0f;
}

struct FormatQ8_0 : QuantisedFormat<PanelQ8_0, 8> {
  static TURING_INLINE int32_t offset(const InputSlice& input, int) { return input.offset8; }
  static TURING_INLINE U32 codes(const Block& block, int, int group, int row) {
    return load(block.codes[group] + row);
  }
};

struct FormatQ4_0 : QuantisedFormat<PanelQ4_0, 4> {
  static TURING_INLINE int32_t offset(const InputSlice& input, int) { return input.offset4; }
  static TURING_INLINE U32 codes(const Block& block, int, int group, int row) {
    return nibbles(block.nibbles, group, row);
  }
};

struct FormatQ5_0 : QuantisedFormat<PanelQ5_0, 5> {
  static TURING_INLINE int32_t offset(const InputSlice& input, int) { return input.offset5; }
  static TURING_INLINE U32 codes(const Block& block, int, int group, int row) {
    const U32 high = load(block.high_bits + row);
    return nibbles(block.nibbles, group, row) |
           ((group < 4 ? high << (4 - group) : high >> (group - 4)) & 0x10101010);
  }
};

struct FormatQ4_K : QuantisedFormat<PanelQ4_K, 4, 8> {
  static constexpr bool kHasMinimum = true;
  static constexpr int kZero = 0;

  static TURING_INLINE int32_t offset(const InputSlice&, int) { return 0; }
  static TURING_INLINE U32 codes(const Block& block, int part, int group, int row) {
    return nibbles(block.nibbles[part], group, row);
  }
  static TURING_INLINE F32 scale(const Block& block, int part, int row) {
    return load(block.scale + row) * as_floats(load(block.part_bytes[part] + row) & 63);
  }
  static TURING_INLINE F32 minimum(const Block& block, int part, int row) {
    const auto low = bits_as<I32>(load(block.min_nibbles + row) >> 4 * part & 15);
    return load(block.min_scale + row) * as_floats(low | (load(block.part_bytes[part] + row) >> 2 & 48));
  }
};

struct FormatQ6_K : QuantisedFormat<PanelQ6_K, 6, 8, 2> {
  static TURING_INLINE int32_t offset(const InputSlice& input, int half) { return input.offsets6[half]; }
  static TURING_INLINE U32 codes(const Block& block, int part, int group, int row) {
    const Line(&lines)[3] = block.codes[part];
    if (group < 3) return load(lines[group] + row) & 0x3f3f3f3f;
    return (load(lines[0] + row) >> 6 & 0x03030303) | (load(lines[1] + row) >> 4 & 0x0c0c0c0c) |
           (load(lines[2] + row) >> 2 & 0x30303030);
  }
  static TURING_INLINE F32 scale(const Block& block, int part, int row) {
    return load(block.scale + row) * as_floats(load(block.part_scales[part] + row));
  }
};

// Calls `body.operator()<Format>()`.
template <class Body>
TURING_INLINE void with_format(ElementType type, const Body& body) {
  switch (type) {
    case ElementType::kF32: return body.template operator()<FloatFormat<float>>();
    case ElementType::kF16: return body.template operator()<FloatFormat<Half>>();
    case ElementType::kBF16: return body.template operator()<FloatFormat<BFloat>>();
    case ElementType::kQ8_0: return body.template operator()<FormatQ8_0>();
    case ElementType::kQ5_0: return body.template operator()<FormatQ5_0>();
    case ElementType::kQ4_0: return body.template operator()<FormatQ4_0>();
    case ElementType::kQ6_K: return body.template operator()<FormatQ6_K>();
    case ElementType::kQ4_K: return body.template operator()<FormatQ4_K>();
  }
}

template <class Format>
void unpack_block_row(const typename Format::Block& block, int row, float* out) {
  const int first = row / kLanes * kLanes, lane = row % kLanes;
  if constexpr (Format::kQuantised) {
    for (int part = 0; part < Format::kSlices * Format::kParts; ++part) {
      const float scale = Format::scale(block, part, first)[lane];
      float minimum = 0;
      if constexpr (Format::kHasMinimum) minimum = Format::minimum(block, part, first)[lane];
      for (int group = 0; group < Format::kGroups; ++group) {
        const uint32_t codes = Format::codes(block, part, group, first)[lane];
        for (int i = 0; i < 4; ++i)
          *out++ = scale * (static_cast<int>(codes >> 8 * i & 255) - Format::kZero) - minimum;
      }
    }
  } else {
    for (const auto& column : block.values) *out++ = load(column + first)[lane];
  }
}

inline void unpack_row(ElementType type, const std::byte* panel, size_t panel_bytes, int row, float* out) {
  with_format(type, [&]<class Format>() {
    const auto* blocks = reinterpret_cast<const typename Format::Block*>(panel);
    for (size_t b = 0; b < panel_bytes / sizeof *blocks; ++b) {
      unpack_block_row<Format>(blocks[b], row, out + b * Format::kSlices * kSliceColumns);
    }
  });
}

}  // namespace
}  // namespace turing::cpu
