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
// (side 1); with one side, there are only eight. Scores are in powers of two.
template <int Width, int Sides>
struct QueryTile {
  uint4 queries[Width / 16];
  int firsts[Sides];  // of the positions that the query sees
  int lasts[Sides];
  float peaks[Sides];
  float totals[Sides];            // of this lane's keys only
  float sums[Width / 8][4] = {};  // [n][2 * side + i] is feature 8 * n + 2 * c + i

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
      const Pair first = to_pair(x(0), x(1)), second = to_pair(x(2), x(3));
      queries[part] =
          side == 0 ? uint4{first, 0, second, 0} : uint4{queries[part].x, first, queries[part].z, second};
    }
  }

  __device__ void visit(const Attention& attention, const uint16_t* page, int first_position) {
    const uint4* keys = reinterpret_cast<const uint4*>(page) + lane_index();
    uint4 loaded[Width / 8];
    // The barrier keeps the compiler from putting loads off until just before their use.
    const auto load = [&](const uint4* from) {
#pragma unroll
      for (int i = 0; i < Width / 8; ++i) loaded[i] = from[i * kLanes];
      if (Sides == 1) __syncwarp();
    };

    load(keys);
    float scores[4][4] = {};  // [n][2 * side + i] is token 8 * n + 2 * c + i
#pragma unroll
    for (int part = 0; part < Width / 8; ++part) {
      const uint4 key = loaded[part];
      mma(scores[part % 2 * 2], queries[part / 2], key.x, key.y);
      mma(scores[part % 2 * 2 + 1], queries[part / 2], key.z, key.w);
    }

    load(keys + Width / 8 * kLanes);
    Pair weights[2][4] = {};
#pragma unroll
    for (int side = 0; side < Sides; ++side) weigh(attention, side, scores, first_position, weights[side]);
#pragma unroll
    for (int part = 0; part < Width / 8; ++part) {
      const uint4 value = loaded[part];
      mma(sums[part], {weights[0][0], weights[1][0], weights[0][1], weights[1][1]}, value.x, value.y);
      mma(sums[part], {weights[0][2], weights[1][2], weights[0][3], weights[1][3]}, value.z, value.w);
    }
  }

 private:
  __device__ void weigh(const Attention& attention, int side, const float (&scores)[4][4], int first_position,
                        Pair (&weights)[4]) {
    const float scale = attention.scale * kLog2E, cap = attention.cap * kLog2E;
    const int own = first_position + lane_index() % 4 * 2;
    const int first = firsts[side] - own, last = lasts[side] - own;
    float masked[8], peak = peaks[side];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = i / 2 * 8 + i % 2;
      masked[i] = token >= first && token <= last ? soft_cap(scores[i / 2][2 * side + i % 2] * scale, cap)
                                                  : -INFINITY;
      peak = fmaxf(peak, masked[i]);
    }
    peak = lanes_max<4>(peak);

    const float shrink = exp2f(peaks[side] - peak);
    peaks[side] = peak;
    totals[side] *= shrink;
#pragma unroll
    for (int part = 0; part < Width / 8; ++part) {
      sums[part][2 * side] *= shrink;
      sums[part][2 * side + 1] *= shrink;
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const float a = exp2f(masked[2 * n] - peak), b = exp2f(masked[2 * n + 1] - peak);
      totals[side] += a + b;
      weights[n] = to_pair(a, b);
    }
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
