#pragma once

#include "compute/cpu/kernels/float_tile.hpp"
#include "stem/kernels/codes.hpp"
#include "stem/strip.hpp"

// An output is summed over its inputs in ascending order, in one lane, whatever the tile's shape. Both kinds
// of weights are rows of 32-bit words, a word for each output: one float, or four bytes.
namespace turing::stem {
namespace {

static_assert(kTileWidth * sizeof(float) <= kPanelBytes && sizeof(F32) <= kSlackBytes);

// A strip's rows times some consecutive outputs of a layer.
struct Product {
  const Layer& layer;
  int inputs;
  int layer_outputs;
  int first_output;
  int outputs;
  const float* bias;  // [layer_outputs] or null

  ScratchRows input;
  const float* steps;  // [rows], which multiply sums of bytes; or null
  ScratchRows output;  // at the layer's output 0
};

// `kTileWidth` outputs' weights.
struct Panel {
  const float* words;
  size_t stride;
  int depth;
  F32 scale[2];
  F32 bias[2];
  I32 zero[2];  // the sums for a row of zeros, which some instruction sets multiply as 128s
};

template <int Count>
TURING_INLINE void sum_bytes(I32 (&sums)[Count][2], const Panel& panel, const std::byte* codes,
                             size_t row_stride, size_t word_stride) {
  ByteDot<8> dots[Count][2];
  TURING_UNROLL
  for (int i = 0; i < 2 * Count; ++i) dots[i / 2][i % 2].start(0);
  const float* words = panel.words;
#pragma GCC unroll 2
  for (int k = 0; k < panel.depth; ++k, words += panel.stride, codes += word_stride) {
    const auto low = load_as<U32>(words), high = load_as<U32>(words + kLanes);
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) {
      const U32 four = broadcast(load_as<uint32_t>(codes + r * row_stride));
      dots[r][0].add(four, low, 0);
      dots[r][1].add(four, high, 0);
    }
  }
  TURING_UNROLL
  for (int i = 0; i < 2 * Count; ++i) sums[i / 2][i % 2] = dots[i / 2][i % 2].finish(0);
}

template <class Input, int Count>
__attribute__((noinline)) void multiply_tile(const Panel& panel, ScratchRows input, const float* steps,
                                             ScratchRows output) {
  F32 results[Count][2] = {};
  if constexpr (sizeof(Input) == 1) {
    I32 sums[Count][2];
    sum_bytes(sums, panel, input.data, input.stride, 4);
    TURING_UNROLL
    for (int i = 0; i < 2 * Count; ++i)
      results[i / 2][i % 2] = as_floats(sums[i / 2][i % 2] - panel.zero[i % 2]) * panel.scale[i % 2];
    if (steps != nullptr) {
      TURING_UNROLL
      for (int i = 0; i < 2 * Count; ++i) results[i / 2][i % 2] *= steps[i / 2];
    }
  } else {
    add_float_products(results, reinterpret_cast<const float*>(input.data), input.stride / sizeof(float),
                       panel.words, panel.stride, panel.depth);
  }
  const F32 bias[2] = {panel.bias[0], panel.bias[1]};
  TURING_UNROLL
  for (int i = 0; i < 2 * Count; ++i) {
    auto* row = reinterpret_cast<float*>(output.data + i / 2 * output.stride);
    store(row + i % 2 * kLanes, results[i / 2][i % 2] + bias[i % 2]);
  }
}

// The `count` outputs from `column` on.
template <class Input>
Panel panel_at(const Strip& strip, const Product& product, int column, int count) {
  Panel panel{.words = static_cast<const float*>(product.layer.weights) + column,
              .stride = static_cast<size_t>(product.layer_outputs),
              .depth = sizeof(Input) == 1 ? (product.inputs + 3) / 4 : product.inputs};
  if (column + kTileWidth > product.layer_outputs) {
    auto* copy = reinterpret_cast<float*>(strip.edge_weights);
    std::memset(copy, 0, sizeof(float) * panel.depth * kTileWidth);
    for (int k = 0; k < panel.depth; ++k)
      std::memcpy(copy + k * kTileWidth, panel.words + k * panel.stride, count * sizeof(float));
    panel.words = copy;
    panel.stride = kTileWidth;
  }
  for (int v = 0; v < 2 && v * kLanes < count; ++v) {
    const int at = column + v * kLanes, left = count - v * kLanes;
    if (product.bias != nullptr) panel.bias[v] = load(product.bias + at, left);
    if (sizeof(Input) == 1) panel.scale[v] = load(product.layer.scales + at, left);
  }
  if constexpr (sizeof(Input) == 1) {
    I32 zero[1][2];
    sum_bytes(zero, panel, reinterpret_cast<const std::byte*>(&kFourZeroCodes), 0, 0);
    panel.zero[0] = zero[0][0];
    panel.zero[1] = zero[0][1];
  }
  return panel;
}

template <class Input>
void multiply(const Strip& strip, const Product& product) {
  constexpr int kMostRows = sizeof(Input) == 1 ? kQuantisedTile : kFloatTile;
  const int passes = (strip.count + kMostRows - 1) / kMostRows;
  const int rows = strip.count / passes, longer_passes = strip.count % passes;
  const int end = product.first_output + product.outputs;
  for (int column = product.first_output; column < end; column += kTileWidth) {
    const int count = smaller(kTileWidth, end - column);
    const Panel panel = panel_at<Input>(strip, product, column, count);
    const ScratchRows place{product.output.data + column * sizeof(float), product.output.stride};
    ScratchRows input = product.input;
    const float* steps = product.steps;
    ScratchRows output = count == kTileWidth ? place : ScratchRows{strip.edge_outputs, kPanelBytes};
    for (int pass = 0; pass < passes; ++pass) {
      with_count<kMostRows>(rows + (pass < longer_passes ? 1 : 0), [&]<int Count>() {
        multiply_tile<Input, Count>(panel, input, steps, output);
        if (steps != nullptr) steps += Count;
        input.data += Count * input.stride;
        output.data += Count * output.stride;
      });
    }
    for (int row = 0; count < kTileWidth && row < strip.count; ++row)
      std::memcpy(place.data + row * place.stride, strip.edge_outputs + row * kPanelBytes,
                  count * sizeof(float));
  }
}

}  // namespace
}  // namespace turing::stem
