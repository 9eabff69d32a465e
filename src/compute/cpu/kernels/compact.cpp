// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "compute/cpu/kernels/attend_codes.hpp"

namespace turing::cpu {
namespace {

using codes::kSummaryKeys;

// Pages ahead of the one that is rated. A summary is too short for the processor to find the stream.
constexpr int kSummariesAhead = 4;

template <int Count>
void change_tile(float* heads, size_t stride, const float* matrix, const float* offset, int width) {
  alignas(64) float changed[Count][kMaxHeadWidth];
  for (int column = 0; column < width; column += kBandWidth) {
    F32 sums[Count][kLineVectors];
    TURING_UNROLL
    for (int i = 0; i < Count * kLineVectors; ++i)
      sums[i / kLineVectors][i % kLineVectors] = load(offset + column + i % kLineVectors * kLanes);
    for (int k = 0; k < width; ++k) {
      TURING_UNROLL
      for (int i = 0; i < Count * kLineVectors; ++i) {
        const int r = i / kLineVectors, vector = i % kLineVectors;
        sums[r][vector] = multiply_add(broadcast(heads[r * stride + k]),
                                       load(matrix + k * width + column + vector * kLanes), sums[r][vector]);
      }
    }
    for (int r = 0; r < Count; ++r) std::memcpy(changed[r] + column, sums[r], sizeof sums[r]);
  }
  for (int r = 0; r < Count; ++r) std::memcpy(heads + r * stride, changed[r], width * sizeof(float));
}

void change_basis(float* heads, size_t stride, int count, const float* matrix, const float* offset,
                  int width) {
  for (int first = 0; first < count; first += kCodedTile) {
    with_count<kCodedTile>(count - first, [&]<int Count>() {
      change_tile<Count>(heads + first * stride, stride, matrix, offset, width);
    });
  }
}

// Lane i of the two vectors, end to end, holds a part of the score of key i % kSummaryKeys.
template <int Lanes = kLanes>
TURING_INLINE float best_key(F32 low, F32 high) {
  if constexpr (Lanes < kSummaryKeys) {
    return reduce(larger(low, high), larger);
  } else {
    F32 scores = low + high;
    if constexpr (Lanes > kSummaryKeys)
      scores += swap_lanes<kSummaryKeys>(scores, std::make_integer_sequence<int, Lanes>{});
    return reduce(scores, larger);
  }
}

template <int Count>
void score_summaries(const RatingTask& task, const float* queries) {
  const int size = task.head_width * kSummaryKeys;
  alignas(64) float spread[Count][kMaxHeadWidth * kSummaryKeys];
  for (int r = 0; r < Count; ++r) {
    for (int i = 0; i < size; ++i)
      spread[r][i] = queries[r * task.head_width + i / kSummaryKeys] * task.scale;
  }
  const auto summary_of = [&](int page) {
    return task.summaries + static_cast<size_t>(task.pages[smaller(page, task.page_count - 1)]) * size;
  };
  for (int page = 0; page < task.page_count; ++page) {
    const Half *summary = summary_of(page), *ahead = summary_of(page + kSummariesAhead);
    F32 sums[Count][2] = {};
    for (int i = 0; i < size; i += 2 * kLanes) {
      __builtin_prefetch(ahead + i, 0, 2);
      const F32 low = load(summary + i), high = load(summary + i + kLanes);
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) {
        sums[r][0] = multiply_add(load(spread[r] + i), low, sums[r][0]);
        sums[r][1] = multiply_add(load(spread[r] + i + kLanes), high, sums[r][1]);
      }
    }
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) task.room[r * task.page_count + page] = best_key(sums[r][0], sums[r][1]);
  }
}

void add_softmax(float* ratings, float* scores, int count) {
  F32 peaks = broadcast(-FLT_MAX), sums{};
  for (int i = 0; i < count; i += kLanes)
    peaks = kLaneNumbers < count - i ? larger(load(scores + i, count - i), peaks) : peaks;
  const float peak = reduce(peaks, larger);
  for (int i = 0; i < count; i += kLanes) {
    const F32 weights = kLaneNumbers < count - i ? exponential(load(scores + i, count - i) - peak) : F32{};
    store(scores + i, weights, count - i);
    sums += weights;
  }
  scale_values(ratings, scores, count, {1 / reduce(sums, plus)}, Write::kAdd);
}

void rate(const RatingTask& task) {
  std::memset(task.ratings, 0, task.page_count * sizeof(float));
  for (int first = 0; first < task.count; first += kRatedQueries) {
    const int count = smaller(task.count - first, kRatedQueries);
    with_count<kRatedQueries>(
        count, [&]<int Count>() { score_summaries<Count>(task, task.queries + first * task.head_width); });
    for (int r = 0; r < count; ++r)
      add_softmax(task.ratings, task.room + r * task.page_count, task.page_count);
  }
}

}  // namespace

extern const CompactKernels TURING_KERNELS{change_basis, attend_codes, rate};

}  // namespace turing::cpu
