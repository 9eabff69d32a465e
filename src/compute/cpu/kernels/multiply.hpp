#pragma once

#include "compute/cpu/kernels.hpp"
#include "compute/cpu/kernels/float_tile.hpp"
#include "compute/cpu/kernels/formats.hpp"

// An output is summed over its slices in ascending order, in one lane, whatever the tile's shape. That
// is why a token's result does not depend on its companions.
namespace turing::cpu {
namespace {

inline constexpr int kTilesAcross = kPanelRows / kTileWidth;
// How far ahead to fetch: one of several streams into the first-level cache, a lone one into the second.
inline constexpr size_t kManyAhead = 1536, kFewAhead = 2560, kLoneAhead = 4096;

// Adds one slice of weights, unpacked once, to the totals of all the tokens.
template <class Format, int Tokens>
TURING_INLINE void add_quantised_slice(F32 (&totals)[Tokens][2], const typename Format::Block& block,
                                       int slice, int row, const InputSlice* input, size_t stride) {
  TURING_UNROLL
  for (int half = 0; half < Format::kParts; ++half) {
    const int part = slice * Format::kParts + half;
    ByteDot<Format::kBits> dots[Tokens][2];
    TURING_UNROLL
    for (int t = 0; t < Tokens; ++t) {
      dots[t][0].start(Format::offset(input[t * stride], half));
      dots[t][1].start(Format::offset(input[t * stride], half));
    }
    TURING_UNROLL
    for (int group = 0; group < Format::kGroups; ++group) {
      const U32 low = Format::codes(block, part, group, row),
                high = Format::codes(block, part, group, row + kLanes);
      TURING_UNROLL
      for (int t = 0; t < Tokens; ++t) {
        const U32 inputs = broadcast(input[t * stride].groups[half * Format::kGroups + group]);
        dots[t][0].add(low, inputs, group);
        dots[t][1].add(high, inputs, group);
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
  }
  if constexpr (Format::kHasMinimum) {
    const F32 minima[2] = {Format::minimum(block, slice, row), Format::minimum(block, slice, row + kLanes)};
    TURING_UNROLL
    for (int t = 0; t < Tokens; ++t) {
      const F32 sum = broadcast(input[t * stride].negated_sum);
      totals[t][0] = multiply_add(minima[0], sum, totals[t][0]);
      totals[t][1] = multiply_add(minima[1], sum, totals[t][1]);
    }
  }
}

TURING_INLINE void write_outputs(const ProductTask& task, int token, int row, F32 total) {
  const int count = task.outputs - row;
  if (count <= 0) return;
  float* out = task.output + token * task.output_stride + row;
  if (task.bias != nullptr) total += load(task.bias + row, count);
  if (task.write == Write::kAdd) total += load(out, count);
  store(out, total, count);
}

struct Tile {
  int panel;
  int panel_step;  // from one stream's panel to the next's
  int token;
  // What to fetch meanwhile: where it starts, from each panel's start, and how far it moves in a slice.
  size_t ahead;
  size_t ahead_step;
};

template <class Format, int Streams, int Tokens>
__attribute__((noinline)) void multiply_tile(const ProductTask& task, const Tile& tile) {
  using Block = typename Format::Block;
  using Input = std::conditional_t<Format::kQuantised, InputSlice, float>;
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
        TURING_UNROLL
        for (int across = 0; across < kTilesAcross; ++across) {
          const int row = across * kTileWidth;
          // Otherwise the compiler keeps one tile's broadcast inputs for the next, on the stack.
          asm volatile("" : "+r"(input));
          if constexpr (Format::kQuantised) {
            add_quantised_slice<Format>(totals[s][across], block, slice, row, input, stride);
          } else {
            add_float_products(totals[s][across], input, stride, block.values[0] + row, kPanelRows,
                               kSliceColumns);
          }
        }
      }
      ahead += tile.ahead_step;
      input += Format::kQuantised ? 1 : kSliceColumns;
    }
  }

  F32 results[Streams][kTilesAcross][Tokens][2];  // a copy, so that `totals` can live in registers
  TURING_UNROLL
  for (int i = 0; i < Streams * kTilesAcross * Tokens; ++i) {
    const int s = i / Tokens / kTilesAcross, across = i / Tokens % kTilesAcross, t = i % Tokens;
    results[s][across][t][0] = totals[s][across][t][0];
    results[s][across][t][1] = totals[s][across][t][1];
  }
  for (int s = 0; s < Streams; ++s) {
    for (int t = 0; t < Tokens; ++t) {
      for (int v = 0; v < 2 * kTilesAcross; ++v) {
        write_outputs(task, tile.token + t, (tile.panel + s * tile.panel_step) * kPanelRows + v * kLanes,
                      results[s][v / 2][t][v % 2]);
      }
    }
  }
}

template <class Format>
void multiply_panels(const ProductTask& task) {
  constexpr int kTile = Format::kQuantised ? kQuantisedTile : kFloatTile;
  constexpr size_t kSliceBytes = sizeof(typename Format::Block) / Format::kSlices;
  const int panels = (task.outputs + kPanelRows - 1) / kPanelRows;

  int panel = 0;
  if (task.tokens == 1) {
    const int run = panels / task.streams;
    const bool few = task.streams == kFewStreams;
    const auto multiply_streams =
        few ? multiply_tile<Format, kFewStreams, 1> : multiply_tile<Format, kManyStreams, 1>;
    for (int i = 0; i < run; ++i)
      multiply_streams(task, {i, run, 0, few ? kFewAhead : kManyAhead, kSliceBytes});
    panel = run * task.streams;
  }

  // With several passes over a panel, each fetches its share of the next, so memory never idles.
  const int passes = (task.tokens + kTile - 1) / kTile;
  for (; panel < panels; ++panel) {
    for (int pass = 0, token = 0; pass < passes; ++pass) {
      const int count = (task.tokens - token) / (passes - pass);
      const size_t ahead = passes == 1 ? kLoneAhead : task.panel_bytes + task.panel_bytes * pass / passes;
      const Tile tile{panel, 0, token, ahead, kSliceBytes / passes};
      with_count<kTile>(count, [&]<int Tokens>() { multiply_tile<Format, 1, Tokens>(task, tile); });
      token += count;
    }
  }
}

inline void multiply(const ProductTask& task) {
  with_format(task.type, [&]<class Format>() { multiply_panels<Format>(task); });
}

}  // namespace
}  // namespace turing::cpu
