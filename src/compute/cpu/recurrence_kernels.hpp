#pragma once

#include <cstddef>

#include "compute/recurrence.hpp"

// What one thread does with one piece of a recurrent operation, compiled for each instruction set. A piece
// has all of one sequence's rows.
namespace turing::cpu {

// Some neighbouring channels.
struct ConvolveTask {
  float* rows;
  size_t row_stride;
  int row_count;
  int first_position;
  int channels;
  const float* weights;  // [taps] runs of `channels`
  size_t weight_stride;
  int taps;
  float* history;  // [taps - 1, channels]; position p is at p % (taps - 1)
};

// Some columns of one value head. Their outputs take the values' place.
struct DeltaTask {
  const DeltaArgs& args;
  int first_row;
  int row_count;
  bool starts;  // from zeros
  int head;
  int key_head;
  int first_column;  // a multiple of kStateColumns
  int columns;
  float* state;  // at the first column
};

struct RecurrenceKernels {
  void (*convolve)(const ConvolveTask& task);
  void (*delta_rule)(const DeltaTask& task);
};

}  // namespace turing::cpu
