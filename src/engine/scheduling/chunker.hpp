#pragma once

#include <array>
#include <limits>

#include "base/function_ref.hpp"
#include "engine/scheduling/sequence.hpp"
#include "engine/scheduling/step_plan.hpp"

namespace turing {

// The most rows of prompts in one step, by `Lane`.
inline constexpr std::array kChunkRows{512, 256, 128};
inline constexpr Work kUnlimitedWork = std::numeric_limits<Work>::max();

// How much work may join this many interactive streams in a step. 0 leaves them alone.
using Allowance = FunctionRef<Work(int streams)>;

using IsEncoded = FunctionRef<bool(Token key)>;

// Shares a step's rows among the running sequences. Interactive streams always have theirs. The rest go to
// the lanes in order of priority, except that a lane which was passed over too often goes first.
class Chunker {
 public:
  Chunker(const StepLimits& limits, const RowRules& rules) : limits_(limits), rules_(rules) {}

  // Gives `plan` some work, if anything runs, and counts its rows as computed. A prompt that has come to a
  // tile which is not encoded has its share spent on the encoder.
  void fill(StepPlan& plan, std::array<Sequences, 3>& running, Allowance allowance, IsEncoded is_encoded);

 private:
  class Step;

  StepLimits limits_;
  RowRules rules_;
  int64_t steps_ = 0;
  int most_paced_rows_ = kChunkRows[0];
  std::array<int, 3> passed_over_{};  // steps in a row, by lane
};

}  // namespace turing
