#pragma once

#include <cstdint>
#include <vector>

#include "compute/batch.hpp"
#include "engine/event.hpp"

namespace turing {

// Estimated work, in units of one row's attention to one position.
using Work = int64_t;

// What a step holds, as far as its duration goes.
struct StepMix {
  int streams = 0;           // interactive sequences that decode
  Work extra = 0;            // of all the other rows
  bool overdrawn = false;    // the least that makes progress was more than the allowance
  bool lower_lanes = false;  // have rows
};

// All that one step computes, as host integers. The arrays are those of `Batch`.
struct StepPlan {
  // Whose logits a row of the result holds: they predict the token at `position`.
  struct Prediction {
    RequestId request;
    int position;
  };

  struct PageCopy {
    PageKind kind;
    int32_t from;
    int32_t to;
  };

  std::vector<PageCopy> copies;  // made first, in this order
  std::vector<Token> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;
  std::vector<SequenceRows> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> outputs;
  std::vector<int32_t> segments;
  std::vector<int32_t> window_slots;
  std::vector<int32_t> window_pages;
  std::vector<Prediction> predictions;  // [outputs]
  StepMix mix;

  bool empty() const { return tokens.empty(); }
  Batch batch() const {
    return {tokens, positions, slots, sequences, pages, outputs, segments, window_slots, window_pages};
  }
};

}  // namespace turing
