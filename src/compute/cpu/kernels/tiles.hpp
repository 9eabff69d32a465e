#pragma once

#include "compute/cpu/kernels.hpp"
#include "compute/cpu/kernels/float_tile.hpp"
#include "compute/cpu/kernels/formats.hpp"

// An output is summed over its slices in ascending order, in one lane, whatever the tile's shape. That
// is why a token's result does not depend on its companions.
namespace turing::cpu {
namespace {

inline constexpr int kTilesAcross = kPanelRows / kTileWidth;

// Each `add_slice` adds one slice of weights, unpacked once, to the totals of all the tokens.
template <ReadsSlices Format, int Tokens>
TURING_INLINE void add_slice(F32 (&totals)[Tokens][2], const typename Format::Block& block, int slice,
                             int row, const InputSlice* input, size_t stride) {
  TURING_UNROLL
  for (int half = 0; half < Format::kParts; ++half) {
    const int part = slice * Format::kParts + half;
    ByteDot<Format::kDotBits> dots[Tokens][2];
    TURING_UNROLL
    for (int t = 0; t < Tokens; ++t) {
      dots[t][0].start(Format::offset(input[t * stride], half));
      dots[t][1].start(Format::offset(input[t * stride], half));
    }
    TURING_UNROLL
    for (int i = 0; i < Format::kGroups; ++i) {
      const int group = half * Format::kGroups + i;
      const U32 low = Format::codes(block, slice, group, row),
                high = Format::codes(block, slice, group, row + kLanes);
      TURING_UNROLL
      for (int t = 0; t < Tokens; ++t) {
        const U32 inputs = broadcast(input[t * stride].groups[group]);
        dots[t][0].add(low, inputs, i);
        dots[t][1].add(high, inputs, i);
      }
    }
    const F32 scales[2] = {Format::scale(block, part, row), Format::scale(block, part, row + kLanes)};
    TURING_UNROLL
    for (int t = 0; t < Tokens; ++t) {
      TURING_UNROLL
      for (int v = 0; v < 2; ++v) {
        const F32 dot = as_floats(dots[t][v].finish(Format::offset(input[t * stride], half)));
        totals[t][v] = multiply_add(dot, scales[v] * input[t * stride].scale, totals[t][v]);
      }
    }
    if constexpr (Format::kHasMinimum) {
      const F32 minima[2] = {Format::minimum(block, part, row), Format::minimum(block, part, row + kLanes)};
      TURING_UNROLL
      for (int t = 0; t < Tokens; ++t) {
        const F32 whole = broadcast(input[t * stride].negated_sum),
                  low = broadcast(input[t * stride].negated_low_sum);
        const F32 sum = Format::kParts == 1 ? whole : half == 0 ? low : whole - low;
        totals[t][0] = multiply_add(minima[0], sum, totals[t][0]);
        totals[t][1] = multiply_add(minima[1], sum, totals[t][1]);
      }
    }
  }
}

template <class Format, int Tokens, class Element>
TURING_INLINE void add_slice(F32 (&totals)[Tokens][2], const PanelFloat<Element>& block, int /*slice*/,
                             int row, const float* input, size_t stride) {
  add_float_products(totals, input, stride, block.values[0] + row, kPanelRows, kSliceColumns);
}

template <class Format, int Tokens>
TURING_INLINE void add_slice(F32 (&totals)[Tokens][2], const PanelF8& block, int slice, int row,
                             const float* input, size_t stride) {
  alignas(I16) Half halves[kSliceColumns][kTileWidth];
  Format::widen(halves, block, slice, row);
  F32 sums[Tokens][2] = {};
  add_float_products(sums, input, stride, &halves[0][0], kTileWidth, kSliceColumns);
  const F32 scales[2] = {Format::scale(block, row), Format::scale(block, row + kLanes)};
  TURING_UNROLL
  for (int i = 0; i < 2 * Tokens; ++i)
    totals[i / 2][i % 2] = multiply_add(sums[i / 2][i % 2], scales[i % 2], totals[i / 2][i % 2]);
}

struct Tile {
  int panel;
  int panel_step;  // from one stream's panel to the next's
  int token;
  // What to fetch meanwhile: where it starts, from each panel's start, and how far it moves in a slice.
  size_t ahead;
  size_t ahead_step;
};

// `totals` is [streams][kTilesAcross][tokens][2].
inline __attribute__((noinline)) void write_outputs(const ProductTask& task, const Tile& tile, int streams,
                                                    int tokens, const F32* totals) {
  for (int pair = 0; pair < streams * kTilesAcross; ++pair) {
    const int first =
        (tile.panel + pair / kTilesAcross * tile.panel_step) * kPanelRows + pair % kTilesAcross * kTileWidth;
    for (int i = 0; i < 2 * tokens; ++i) {
      F32 total = *totals++;
      const int row = first + i % 2 * kLanes, count = task.outputs - row;
      if (count <= 0) continue;
      float* out = task.output + (tile.token + i / 2) * task.output_stride + row;
      if (task.bias != nullptr) total += load(task.bias + row, count);
      if (task.write == Write::kAdd) total += load(out, count);
      store(out, total, count);
    }
  }
}

// The loop across a panel stays a loop, which halves the code or better: where it runs more than once, the
// totals would not fit the registers anyway. Streams are unrolled, or a lone token reads a quarter slower.
template <class Format, int Streams, int Tokens>
__attribute__((noinline)) void multiply_tile(const ProductTask& task, const Tile& tile) {
  using Block = typename Format::Block;
  using Input = typename Format::Input;
  const std::byte* panel = task.panels + tile.panel * task.panel_bytes;
  const size_t stream_bytes = tile.panel_step * task.panel_bytes;
  const std::byte* ahead = panel + tile.ahead;
  const auto* input = reinterpret_cast<const Input*>(task.input + tile.token * task.input_stride);
  const size_t stride = task.input_stride / sizeof(Input);

  F32 totals[Streams][kTilesAcross][Tokens][2] = {};
  for (const std::byte* end = panel + task.panel_bytes; panel < end; panel += sizeof(Block)) {
#pragma GCC unroll 1
    for (int slice = 0; slice < Format::kSlices; ++slice) {
      TURING_UNROLL
      for (int s = 0; s < Streams; ++s) {
#pragma GCC unroll 64
        for (size_t line = 0; line < sizeof(Block) / Format::kSlices; line += 64) {
          __builtin_prefetch(ahead + s * stream_bytes + line, 0, Streams > 1 ? 3 : 2);
        }
        const auto& block = *reinterpret_cast<const Block*>(panel + s * stream_bytes);
#pragma GCC unroll 1
        for (int across = 0; across < kTilesAcross; ++across) {
          // Otherwise the compiler keeps one tile's broadcast inputs for the next, on the stack.
          asm volatile("" : "+r"(input));
          add_slice<Format>(totals[s][across], block, slice, across * kTileWidth, input, stride);
        }
      }
      ahead += tile.ahead_step;
      input += ReadsSlices<Format> ? 1 : kSliceColumns;
    }
  }

  if constexpr (kTilesAcross > 1) {
    write_outputs(task, tile, Streams, Tokens, &totals[0][0][0][0]);
  } else {
    F32 results[2 * Streams * Tokens];  // a copy, so that `totals` can live in registers
    TURING_UNROLL
    for (int i = 0; i < 2 * Streams * Tokens; ++i)
      results[i] = totals[i / 2 / Tokens][0][i / 2 % Tokens][i % 2];
    write_outputs(task, tile, Streams, Tokens, results);
  }
}

}  // namespace
}  // namespace turing::cpu
