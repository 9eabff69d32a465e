#pragma once

#include <iterator>
#include <utility>

#include "compute/cuda/kernels/pages.cuh"

namespace turing::cuda {

// Finite, so that a query that has seen no key yet gives no NaN.
inline constexpr float kNoPeak = -1e30F;
inline constexpr float kLog2E = 1.4426950409F;

__device__ inline int first_visible(const Attention& attention, int row) {
  return attention.window > 0 ? max(0, attention.positions[row] + 1 - attention.window) : 0;
}

// A softmax's total with the head's sink in it. A sink far above the peak makes it infinite, and the output
// 0.
__device__ inline float with_sink(const Attention& attention, int head, float peak, float total) {
  return attention.sinks == nullptr ? total : total + exp2f(attention.sinks[head] * kLog2E - peak);
}

// A warp's running softmax of sixteen queries. Lane 4 * r + c works for queries r (side 0) and r + 8
// (side 1). With one side there are only eight, and the other side's registers hold every second part of
// their features. Scores are in powers of two. It sums `Summed` features of the values.
template <int Width, int Sides, int Summed = Width>
struct QueryTile {
  uint4 queries[divide_up(Width / 16 * Sides, 2)] = {};
  int firsts[Sides];  // of the positions that the query sees
  int lasts[Sides];
  float peaks[Sides];
  float totals[Sides];  // of this lane's keys only
  float sums[Summed / 16 * Sides][4] = {};

  // Of `sum(side, i)`, from the first that is summed.
  __device__ static int feature(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }
  __device__ float& sum(int side, int i) {
    return Sides == 2 ? sums[i / 2][2 * side + i % 2] : sums[i / 4][i % 4];
  }

  __device__ void set_query(int side, const Attention& attention, int row, int head) {
    const int width = attention.pages.head_width;
    const float* query = row_of(attention.queries, row) + head * width;
    firsts[side] = first_visible(attention, row);
    lasts[side] = attention.horizons[row];
    peaks[side] = kNoPeak;
    totals[side] = 0;
#pragma unroll
    for (int part = 0; part < Width / 16; ++part) {
      const auto x = [&](int i) {
        const int feature = 16 * part + lane_index() % 4 * 4 + i;
        return feature < width ? clamp_to_half(query[feature]) : 0;
      };
      uint4& both = queries[part * Sides / 2];
      const bool is_upper = (Sides == 2 ? side : part % 2) == 0;
      (is_upper ? both.x : both.y) = to_pair(x(0), x(1));
      (is_upper ? both.z : both.w) = to_pair(x(2), x(3));
    }
  }

  // Keeps the queries, and forgets the pages that they have seen.
  __device__ void restart() {
#pragma unroll
    for (int side = 0; side < Sides; ++side) {
      peaks[side] = kNoPeak;
      totals[side] = 0;
#pragma unroll
      for (int i = 0; i < Summed / 4; ++i) sum(side, i) = 0;
    }
  }

  // Lone rows read `page` from the device's memory, and the others from shared memory.
  __device__ void visit(const Attention& attention, const uint4* page, int first_position,
                        int first_summed = 0) {
    // The words that are loaded before their use: many for the long way, as registers allow.
    constexpr int kParts = Width / 8, kAhead = Sides == 2 ? 1 : Width <= 128 ? kParts : 4;
    uint4 loaded[kAhead];
    // The barrier keeps the compiler from putting loads off until just before their use.
    const auto load = [&](int first) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) loaded[i] = page[(first + i) * kLanes + lane_index()];
      if (Sides == 1) __syncwarp();
    };

    float scores[4][4] = {};  // [n][2 * side + i] is token 8 * n + 2 * c + i
    float lower_scores[4][4] = {};
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      if (part % kAhead == 0) load(part);
      const uint4 key = loaded[part % kAhead];
      float(&target)[4][4] = Sides == 1 && part / 2 % 2 == 1 ? lower_scores : scores;
      mma(target[part % 2 * 2], queries[part / 2 * Sides / 2], key.x, key.y);
      mma(target[part % 2 * 2 + 1], queries[part / 2 * Sides / 2], key.z, key.w);
    }
    if constexpr (Sides == 1) {
#pragma unroll
      for (int i = 0; i < 8; ++i) scores[i / 2][i % 2] += lower_scores[i / 2][2 + i % 2];
    }

    const int first_value = kParts + first_summed / 8;
    load(first_value);
    Pair weights[2][4] = {};
    weigh(attention, scores, first_position, weights);
#pragma unroll
    for (int part = 0; part < Summed / 8; ++part) {
      if (part > 0 && part % kAhead == 0) load(first_value + part);
      const uint4 value = loaded[part % kAhead];
      const int swap = Sides == 1 ? part % 2 : 0;
      const Pair(&upper)[4] = weights[swap], (&lower)[4] = weights[1 - swap];
      mma(sums[part * Sides / 2], {upper[0], lower[0], upper[1], lower[1]}, value.x, value.y);
      mma(sums[part * Sides / 2], {upper[2], lower[2], upper[3], lower[3]}, value.z, value.w);
    }
  }

 private:
  // Most pages are seen whole and raise no peak, so both of those costs lie behind branches.
  __device__ void weigh(const Attention& attention, float (&scores)[4][4], int first_position,
                        Pair (&weights)[2][4]) {
    const auto each_score = [&](const auto& change) {
#pragma unroll
      for (int i = 0; i < 8 * Sides; ++i)
        change(scores[i % 8 / 2][i / 8 * 2 + i % 2], i / 8, i % 8 / 2 * 8 + i % 2);
    };
    const float scale = attention.scale * kLog2E, cap = attention.cap * kLog2E;
    each_score([&](float& score, int, int) { score *= scale; });
    if (cap != 0) each_score([&](float& score, int, int) { score = soft_cap(score, cap); });
    // The second side's row is the later one.
    if (first_position < firsts[Sides - 1] || first_position + kPageTokens - 1 > lasts[0]) {
      const int own = first_position + lane_index() % 4 * 2;
      each_score([&](float& score, int side, int token) {
        if (own + token < firsts[side] || own + token > lasts[side]) score = -INFINITY;
      });
    }

    float tops[Sides];
#pragma unroll
    for (int side = 0; side < Sides; ++side) tops[side] = peaks[side];
    each_score([&](float& score, int side, int) { tops[side] = fmaxf(tops[side], score); });
#pragma unroll
    for (int side = 0; side < Sides; ++side) {
      tops[side] = lanes_max<4>(tops[side]);
      if (tops[side] == peaks[side]) continue;
      const float shrink = power_of_two(peaks[side] - tops[side]);
      peaks[side] = tops[side];
      totals[side] *= shrink;
#pragma unroll
      for (int i = 0; i < Summed / 4; ++i) sum(side, i) *= shrink;
    }
    each_score([&](float& score, int side, int) {
      score = power_of_two(score - peaks[side]);
      totals[side] += score;
    });
#pragma unroll
    for (int i = 0; i < 4 * Sides; ++i)
      weights[i / 4][i % 4] = to_pair(scores[i % 4][i / 4 * 2], scores[i % 4][i / 4 * 2 + 1]);
  }
};

// Calls `visit.operator()<Width>()`.
template <size_t Index = 0, class Visit>
void with_head_width(int width, const Visit& visit) {
  if constexpr (Index < std::size(kHeadWidths)) {
    if (width == kHeadWidths[Index]) return visit.template operator()<kHeadWidths[Index]>();
    with_head_width<Index + 1>(width, visit);
  }
}

}  // namespace turing::cuda
