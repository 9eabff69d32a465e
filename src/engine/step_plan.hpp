#pragma once

#include <cstdint>
#include <vector>

#include "compute/batch.hpp"
#include "engine/event.hpp"

namespace turing {

// All that one step computes, as host integers. The arrays are those of `Batch`.
struct StepPlan {
  // Whose logits a row of the result holds: they predict the token at `position`.
  struct Prediction {
    RequestId request;
    int position;
  };

  std::vector<Token> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> slots;
  std::vector<SequenceRows> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> outputs;
  std::vector<Prediction> predictions;  // [outputs]

  bool empty() const { return tokens.empty(); }
  Batch batch() const { return {tokens, positions, slots, sequences, pages, outputs}; }
};

}  // namespace turing
