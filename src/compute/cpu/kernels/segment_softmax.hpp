#pragma once

#include <cfloat>

#include "compute/batch.hpp"
#include "compute/cpu/kernels/elementwise.hpp"

// A tile of queries covers every page that one of them sees. A key that a query does not see gets a
// weight of exactly zero, so the query's sums are those that it would have had alone.
namespace turing::cpu {
namespace {

using Scores = float[kSegmentTokens];

// What any query of a tile sees.
struct TileRange {
  TileRange(const Visible* visible, int count) : begin(visible[0].begin), end(visible[count - 1].end) {}

  int first_page() const { return begin / kPageTokens; }
  int end_page() const { return (end + kPageTokens - 1) / kPageTokens; }

  int begin;
  int end;
};

// Turns one query's scores into exp(score - peak).
inline SoftmaxTotals weigh_scores(TileRange range, Visible seen, float cap, float* scores) {
  const int begin = range.first_page() * kPageTokens, end = range.end_page() * kPageTokens;
  if (cap != 0) scale_values(scores + begin, scores + begin, end - begin, {1, cap}, Write::kReplace);
  F32 peaks = broadcast(-FLT_MAX);
  for (int i = begin; i < end; i += kLanes) {
    F32 score = load(scores + i);
    if (i < seen.begin || i + kLanes > seen.end) {
      const auto from_begin = bits_as<U32>(kLaneNumbers + (i - seen.begin));
      score =
          from_begin < static_cast<uint32_t>(seen.end - seen.begin) ? score : broadcast(-__builtin_inff());
      store(scores + i, score);
    }
    peaks = larger(score, peaks);
  }
  const float peak = reduce(peaks, larger);
  F32 sums{};
  for (int i = begin; i < end; i += kLanes) {
    const F32 weights = exponential(load(scores + i) - peak);
    store(scores + i, weights);
    sums += weights;
  }
  return {peak, reduce(sums, plus)};
}

}  // namespace
}  // namespace turing::cpu
