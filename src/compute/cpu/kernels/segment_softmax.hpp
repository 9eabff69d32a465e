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

// As `exponentiate` for x <= 0, but only to 1e-4, for weights that will be rounded to 8 bits.
template <int Count>
TURING_INLINE void exponentiate_roughly(F32 (&x)[Count]) {
  TURING_UNROLL
  for (F32& own : x) {
    const F32 sum = multiply_add(own, broadcast(1.44269504F), broadcast(kRounder + 127));
    const F32 r = multiply_add(sum - (kRounder + 127), broadcast(-0.693147181F), own);
    F32 series = multiply_add(r, broadcast(0.16568F), broadcast(0.50496F));
    series = multiply_add(multiply_add(series, r, broadcast(1.00016F)), r, broadcast(0.99993F));
    own = own < -80.0F ? F32{} : series * bits_as<F32>(bits_as<U32>(sum) << 23);
  }
}

// Turns one query's scores into exp(score - peak).
template <bool IsRough = false>
SoftmaxTotals weigh_scores(TileRange range, Visible seen, float cap, float* scores) {
  const int begin = range.first_page() * kPageTokens, end = range.end_page() * kPageTokens;
  if (cap != 0) scale_values(scores + begin, scores + begin, end - begin, {1, cap}, Write::kReplace);
  for (int i = begin; i < seen.begin; ++i) scores[i] = -__builtin_inff();
  for (int i = seen.end; i < end; ++i) scores[i] = -__builtin_inff();
  F32 peaks[2] = {broadcast(-FLT_MAX), broadcast(-FLT_MAX)};
  for (int i = begin; i < end; i += 2 * kLanes) {
    peaks[0] = larger(load(scores + i), peaks[0]);
    peaks[1] = larger(load(scores + i + kLanes), peaks[1]);
  }
  const float peak = reduce(larger(peaks[0], peaks[1]), larger);
  constexpr int kInStep = smaller(kPageTokens / kLanes, 4);
  F32 sums{};
  for (int i = begin; i < end; i += kInStep * kLanes) {
    F32 weights[kInStep];
    TURING_UNROLL
    for (int v = 0; v < kInStep; ++v) weights[v] = load(scores + i + v * kLanes) - peak;
    IsRough ? exponentiate_roughly(weights) : exponentiate(weights);
    TURING_UNROLL
    for (int v = 0; v < kInStep; ++v) {
      store(scores + i + v * kLanes, weights[v]);
      sums += weights[v];
    }
  }
  return {peak, reduce(sums, plus)};
}

}  // namespace
}  // namespace turing::cpu
