#pragma once

#include <cstddef>

#include "stem/stem.hpp"

namespace turing::stem {

// Kernels store whole vectors, so each row of scratch memory is this much longer than its values.
inline constexpr size_t kSlackBytes = 64;
// The widest tile of any instruction set.
inline constexpr size_t kPanelBytes = 128;

// Rows of floats, or of bytes that are 128 more than their values.
struct ScratchRows {
  std::byte* data;
  size_t stride;
};

// Consecutive patches, few enough that all between their pixels and their tokens stays in the cache.
struct Strip {
  const Stem& stem;
  const Images& images;
  int grid_rows;
  int grid_columns;

  int64_t first;  // counted through the whole batch
  int count;
  float* tokens;  // [count, stem.width]

  ScratchRows patches[kPlanes];  // [count, kernel^2]
  ScratchRows features;          // [count, all the ranks], always floats
  ScratchRows feature_codes;     // the same as bytes
  float* feature_steps;          // [count]: what a unit of those is worth
  // For a last tile that is narrower than the others.
  std::byte* edge_weights;  // [either layer's inputs, kPanelBytes]
  std::byte* edge_outputs;  // [count, kPanelBytes]
};

}  // namespace turing::stem
