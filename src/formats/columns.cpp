#include "formats/columns.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "formats/blocks.hpp"
#include "formats/matrix_source.hpp"

namespace turing {
namespace {

template <class Block>
void pack_tile(const MatrixSource& source, int tile, std::byte* out) {
  const ColumnLayout layout = column_layout(source.type, source.rows, source.columns);
  const int first = tile * kColumnTile, rows = std::min(kColumnTile, source.rows - first);
  const int parts = info(source.type).block_size / kSliceInputs, across = layout.slices / parts;
  std::vector<Block> blocks(static_cast<size_t>(rows) * across);
  source.read(first, rows, reinterpret_cast<std::byte*>(blocks.data()));

  constexpr bool kIsBytes = std::is_same_v<Block, BlockQ8_0>;
  for (int slice = 0; slice < layout.slices; ++slice, out += layout.slice_bytes) {
    Half* scales = reinterpret_cast<Half*>(out) + first;
    const int start = slice % parts * kSliceInputs;
    uint8_t codes[kSliceInputs][kIsBytes ? kColumnTile : kColumnTile / 2] = {};
    for (int row = 0; row < rows; ++row) {
      const Block& block = blocks[row * across + slice / parts];
      scales[row] = to_half(block.step(start));
      if constexpr (requires { block.minimum(0); })
        scales[layout.outputs + row] = to_half(-block.minimum(start));
#pragma GCC unroll 32
      for (int i = 0; i < kSliceInputs; ++i) {
        if constexpr (kIsBytes) {
          codes[i][row] = block.values[i];
        } else {
          codes[i][row % 16 * 4 + row / 32] |= block.code(start + i) << row / 16 % 2 * 4;
        }
      }
    }
    for (int i = 0; i < kSliceInputs; ++i)
      std::memcpy(out + layout.codes_at + i * layout.column_stride + tile * sizeof codes[i], codes[i],
                  sizeof codes[i]);
  }
}

}  // namespace

ElementType column_type(ElementType stored) {
  using enum ElementType;
  return stored == kQ4_0 ? kQ4_0 : stored == kQ4_1 || stored == kQ4_K ? kQ4_1 : kQ8_0;
}

double share_of_codes(ElementType type) {
  return (type == ElementType::kQ8_0 ? 32.0 : 16.0) / info(type).block_bytes;
}

ColumnLayout column_layout(ElementType stored, int rows, int columns) {
  ColumnLayout layout{column_type(stored), round_up(rows, kColumnTile), columns / kSliceInputs};
  const size_t outputs = layout.outputs, column = layout.type == ElementType::kQ8_0 ? outputs : outputs / 2;
  layout.codes_at = outputs * sizeof(Half) * (layout.type == ElementType::kQ4_1 ? 2 : 1);
  // Or the columns of a slice would all fall in one cache set.
  layout.column_stride = column % 2048 == 0 ? column + 64 : column;
  layout.slice_bytes = layout.codes_at + kSliceInputs * layout.column_stride;
  layout.bytes = layout.slices * layout.slice_bytes;
  return layout;
}

void pack_column_tile(const MatrixSource& source, int tile, std::byte* out) {
  switch (source.type) {
    case ElementType::kQ4_0: return pack_tile<BlockQ4_0>(source, tile, out);
    case ElementType::kQ4_1: return pack_tile<BlockQ4_1>(source, tile, out);
    case ElementType::kQ4_K: return pack_tile<BlockQ4_K>(source, tile, out);
    default:
      return pack_tile<BlockQ8_0>(convert(source, ElementType::kQ8_0, "of a feed-forward layer"), tile, out);
  }
}

}  // namespace turing
