#pragma once

#include "compute/cpu/kernels/tiles.hpp"

// Formats with blocks of 256 columns take nearly as long to unpack as a tile takes to multiply. For a run of
// tokens, each block is unpacked once, into the first-level cache. The sums are the very same.
namespace turing::cpu {
namespace {

// Fewer tiles than these would not repay the stores, and more would push the block out with their totals.
inline constexpr int kLeastUnpackedTiles = 4, kMostUnpackedTiles = 96 / kQuantisedTile;

template <class Format>
struct Unpacked : Format {
  struct alignas(64) Block {
    PanelLine codes[Format::kSlices][8];
    float scales[Format::kSlices * Format::kParts][kPanelRows];
    float minima[Format::kSlices * Format::kParts][kPanelRows];
  };

  static TURING_INLINE U32 codes(const Block& block, int slice, int group, int row) {
    return load(block.codes[slice][group] + row);
  }
  static TURING_INLINE F32 scale(const Block& block, int part, int row) {
    return load(block.scales[part] + row);
  }
  static TURING_INLINE F32 minimum(const Block& block, int part, int row) {
    return load(block.minima[part] + row);
  }

  static void fill(Block& block, const typename Format::Block& packed) {
    for (int slice = 0; slice < Format::kSlices; ++slice) {
      for (int row = 0; row < kPanelRows; row += kLanes) {
        TURING_UNROLL
        for (int group = 0; group < 8; ++group) {
          const U32 codes = Format::codes(packed, slice, group, row);
          std::memcpy(block.codes[slice][group] + row, &codes, sizeof codes);
        }
        for (int part = slice * Format::kParts; part < (slice + 1) * Format::kParts; ++part) {
          store(block.scales[part] + row, Format::scale(packed, part, row));
          if constexpr (Format::kHasMinimum)
            store(block.minima[part] + row, Format::minimum(packed, part, row));
        }
      }
    }
  }
};

using TileTotals = F32[kQuantisedTile][2];

template <class Format>
__attribute__((noinline)) void add_block(TileTotals& kept, const typename Format::Block& block, int row,
                                         const InputSlice* input, size_t stride) {
  TileTotals totals;
  TURING_UNROLL
  for (int i = 0; i < 2 * kQuantisedTile; ++i) totals[i / 2][i % 2] = kept[i / 2][i % 2];
#pragma GCC unroll 1
  for (int slice = 0; slice < Format::kSlices; ++slice)
    add_slice<Format>(totals, block, slice, row, input + slice, stride);
  TURING_UNROLL
  for (int i = 0; i < 2 * kQuantisedTile; ++i) kept[i / 2][i % 2] = totals[i / 2][i % 2];
}

// One panel times `tiles` whole tiles of tokens, from `token` on.
template <class Format>
__attribute__((noinline)) void multiply_unpacked(const ProductTask& task, int panel, int token, int tiles) {
  using Packed = typename Format::Block;
  const auto* packed = reinterpret_cast<const Packed*>(task.panels + panel * task.panel_bytes);
  const auto* input = reinterpret_cast<const InputSlice*>(task.input + token * task.input_stride);
  const size_t stride = task.input_stride / sizeof(InputSlice), share = sizeof(Packed) / tiles;

  typename Unpacked<Format>::Block block;
  TileTotals totals[kMostUnpackedTiles][kTilesAcross];
  std::memset(static_cast<void*>(totals), 0, tiles * sizeof totals[0]);
  for (const Packed* end = packed + task.panel_bytes / sizeof(Packed); packed < end;
       ++packed, input += Format::kSlices) {
    Unpacked<Format>::fill(block, *packed);
    for (int tile = 0; tile < tiles; ++tile) {
      for (size_t line = 0; line < share; line += 64)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(packed + 2) + tile * share + line, 0, 2);
      for (int across = 0; across < kTilesAcross; ++across) {
        add_block<Unpacked<Format>>(totals[tile][across], block, across * kTileWidth,
                                    input + tile * kQuantisedTile * stride, stride);
      }
    }
  }
  for (int tile = 0; tile < tiles; ++tile)
    write_outputs(task, {panel, 0, token + tile * kQuantisedTile}, 1, kQuantisedTile, totals[tile][0][0]);
}

}  // namespace
}  // namespace turing::cpu
