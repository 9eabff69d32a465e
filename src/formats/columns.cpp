#include "formats/columns.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "formats/blocks.hpp"
#include "formats/matrix_source.hpp"

namespace turing {
namespace {

template <class Block>
void pack_tile(const MatrixSource& source, const ColumnLayout& layout, int tile, std::byte* out) {
  const int first = tile * kColumnTile, rows = source.rows;
  const int parts = info(source.type).block_size / kSliceInputs, across = layout.slices / parts;
  std::vector<Block> blocks(static_cast<size_t>(rows) * across);
  source.read(0, rows, reinterpret_cast<std::byte*>(blocks.data()));

  constexpr bool kIsBytes = std::is_same_v<Block, BlockQ8_0>;
  for (int slice = 0; slice < layout.slices; ++slice) {
    Half* scales = reinterpret_cast<Half*>(out + layout.scales_at(slice)) + first;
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
          codes[i][row % 16 / 4 * 16 + row / 64 * 8 + row % 4 * 2 + row / 16 % 2] |= block.code(start + i)
                                                                                     << row / 32 % 2 * 4;
        }
      }
    }
    for (int i = 0; i < kSliceInputs; ++i)
      std::memcpy(out + layout.codes_at(slice) + i * layout.column_bytes + tile * sizeof codes[i], codes[i],
                  sizeof codes[i]);
  }
}

void share_scale(std::span<BlockQ8_0> run) {
  float largest = 0;
  for (const BlockQ8_0& block : run) largest = std::max(largest, std::abs(block.step(0)));
  for (BlockQ8_0& block : run) {
    const float ratio = largest > 0 ? block.step(0) / largest : 0;
    // The shift makes truncation round.
    for (int8_t& code : block.values)
      code = static_cast<int8_t>(
          std::isfinite(ratio) ? std::min(static_cast<int>(code * ratio + 128.5F) - 128, 127) : 0);
    block.scale = to_half(largest);
  }
}

}  // namespace

ElementType column_type(ElementType stored) {
  using enum ElementType;
  return stored == kQ4_0 ? kQ4_0 : stored == kQ4_1 || stored == kQ4_K ? kQ4_1 : kQ8_0;
}

MatrixSource with_column_type(const MatrixSource& source) {
  if (column_type(source.type) != ElementType::kQ8_0) return source;
  const MatrixSource bytes = convert(source, ElementType::kQ8_0, "of a feed-forward layer");
  const size_t across = bytes.columns / kSliceInputs;
  return {bytes.type, bytes.rows, bytes.columns, [bytes, across](int first, int count, std::byte* out) {
            bytes.read(first, count, out);
            for (int row = 0; row < count; ++row) {
              const std::span blocks(reinterpret_cast<BlockQ8_0*>(out) + row * across, across);
              for (size_t at = 0; at < across; at += kByteRunSlices)
                share_scale(blocks.subspan(at, std::min<size_t>(kByteRunSlices, across - at)));
            }
          }};
}

ColumnLayout column_layout(ElementType stored, int rows, int columns) {
  ColumnLayout layout{column_type(stored), round_up(rows, kColumnTile), columns / kSliceInputs};
  const size_t outputs = layout.outputs;
  layout.run = layout.type == ElementType::kQ8_0 ? kByteRunSlices : 1;
  layout.scale_bytes = outputs * sizeof(Half) * (layout.type == ElementType::kQ4_1 ? 2 : 1);
  layout.column_bytes = layout.type == ElementType::kQ8_0 ? outputs : outputs / 2;
  layout.bytes = layout.codes_at(layout.slices - 1) + kSliceInputs * layout.column_bytes;
  return layout;
}

void pack_columns(const MatrixSource& source, const ColumnLayout& layout, int first_output, std::byte* out) {
  const MatrixSource typed = with_column_type(source);
  const auto pack = typed.type == ElementType::kQ4_0   ? pack_tile<BlockQ4_0>
                    : typed.type == ElementType::kQ4_1 ? pack_tile<BlockQ4_1>
                    : typed.type == ElementType::kQ4_K ? pack_tile<BlockQ4_K>
                                                       : pack_tile<BlockQ8_0>;
  for (int row = 0; row < source.rows; row += kColumnTile)
    pack(slice_rows(typed, row, std::min(kColumnTile, source.rows - row)), layout,
         (first_output + row) / kColumnTile, out);
}

}  // namespace turing
