#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/columns.hpp"

// What one thread does with one piece of a product that leaves inputs out, compiled for each instruction set.
namespace turing::cpu {

// Columns that are read side by side. Fewer would not fill a core's share of the memory's bandwidth.
inline constexpr int kColumnStreams = 4;

// The inputs of a slice that reach their cutoffs, as [turns, kColumnStreams], filled up with zeros. Each
// stream has a quarter of them in order, so that it often reads straight on from one column into the next.
struct alignas(64) KeptSlice {
  float values[kSliceInputs];
  int8_t codes[kSliceInputs];  // the values in 8 bits
  uint8_t columns[kSliceInputs];
  int turns;
  float scale;  // of the codes
  int code_sum;
};

// Some consecutive slices of a matrix, from the start of a run to the end of one.
struct ColumnTask {
  const ColumnLayout& layout;
  const std::byte* slices;
  const KeptSlice* kept;
  int count;
  int known;      // `kept` has this many slices, so later ones may be fetched ahead
  float* totals;  // [outputs]
  float* sums;    // as large; all zeros before, and afterwards
};

struct PruningKernels {
  void (*select)(KeptSlice* kept, const float* values, const float* cutoffs, int slices);
  // Adds to the totals, a slice at a time.
  void (*accumulate)(const ColumnTask& task);
};

}  // namespace turing::cpu
