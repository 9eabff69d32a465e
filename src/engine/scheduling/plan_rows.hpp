#pragma once

#include <span>

#include "engine/scheduling/sequence.hpp"
#include "engine/scheduling/step_plan.hpp"

namespace turing {

// Rows at consecutive positions of one sequence, and the memory that they use.
struct RowRun {
  int begin;
  std::span<const Token> tokens;
  int first_output;  // logits are wanted from this position on
  std::span<const int32_t> pages;
  std::span<const int32_t> window_pages;
  int32_t state;  // its slot, or -1
};

constexpr int32_t slot_of(std::span<const int32_t> pages, int position) {
  return pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
}

void write_rows(StepPlan& plan, const RowRules& rules, const Sequence& sequence, const RowRun& run);

}  // namespace turing
