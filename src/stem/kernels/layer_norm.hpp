#pragma once

#include "stem/kernels/codes.hpp"
#include "stem/strip.hpp"

namespace turing::stem {
namespace {

// The sum of `term(vector)` over a row, whose last vector is filled up with `filler`. It runs as several
// chains: the engine's norm has one, and would take a fifth of an INT8 stem's time.
template <class Term>
TURING_INLINE float sum_over(const float* row, int width, float filler, const Term& term) {
  constexpr int kChains = 4;
  F32 sums[kChains] = {};
  int i = 0;
  for (; i + kChains * kLanes <= width; i += kChains * kLanes) {
    TURING_UNROLL
    for (int chain = 0; chain < kChains; ++chain) sums[chain] += term(load(row + i + chain * kLanes));
  }
  F32 total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; i < width; i += kLanes)
    total += term(kLaneNumbers < width - i ? load(row + i, width - i) : broadcast(filler));
  return reduce(total, plus);
}

// In place. Each step runs over a few tokens, so that one's latency hides behind the next's work.
inline void layer_norm(const Strip& strip) {
  constexpr int kGroup = 4;
  const int width = strip.stem.width;
  const float *weight = strip.stem.norm_weight, *bias = strip.stem.norm_bias;
  for (int first = 0; first < strip.count; first += kGroup) {
    const int count = smaller(kGroup, strip.count - first);
    float* rows = strip.tokens + static_cast<size_t>(first) * width;
    float means[kGroup], scales[kGroup];
    for (int r = 0; r < count; ++r)
      means[r] = sum_over(rows + r * width, width, 0, [](F32 x) { return x; }) / width;
    for (int r = 0; r < count; ++r) {
      const float mean = means[r];
      const float squares =
          sum_over(rows + r * width, width, mean, [=](F32 x) { return (x - mean) * (x - mean); });
      scales[r] = 1 / __builtin_sqrtf(squares / width + strip.stem.epsilon);
    }
    for (int r = 0; r < count; ++r) {
      float* row = rows + r * width;
      const float mean = means[r], scale = scales[r];
      const auto write = [&](int i, int lanes) __attribute__((always_inline)) {
        const F32 x = (load(row + i, lanes) - mean) * scale;
        store(row + i, multiply_add(x, load(weight + i, lanes), load(bias + i, lanes)), lanes);
      };
      int i = 0;
#pragma GCC unroll 4
      for (; i + kLanes <= width; i += kLanes) write(i, kLanes);
      if (i < width) write(i, width - i);
    }
  }
}

}  // namespace
}  // namespace turing::stem
