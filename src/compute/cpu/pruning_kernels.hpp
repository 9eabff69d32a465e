#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/columns.hpp"

// What one thread does with one piece of a product that leaves inputs out, compiled for each instruction set.
namespace turing::cpu {

// The inputs of a slice that reach their cutoffs, in order.
struct alignas(64) KeptSlice {
  float values[kSliceInputs];
  uint32_t codes[kSliceInputs];  // the values in 8 bits, twice in 16 bits each
  uint8_t columns[kSliceInputs];
  int count;
  float scale;  // of the codes
  int code_sum;
};

// Some consecutive slices of a matrix, over some of its outputs.
struct ColumnTask {
  const ColumnLayout& layout;
  const std::byte* slices;
  const KeptSlice* kept;
  int count;
  int first_output;  // these two are whole tiles
  int outputs;
  float* totals;  // [outputs]
};

struct PruningKernels {
  void (*select)(KeptSlice* kept, const float* values, const float* cutoffs, int slices);
  // Adds to the totals, a slice at a time.
  void (*accumulate)(const ColumnTask& task);
};

}  // namespace turing::cpu
