// Compiled once for each instruction set, under the name TURING_KERNELS.
#include "compute/cpu/kernels/attend_codes.hpp"

namespace turing::cpu {
namespace {

using codes::kSummaryBits;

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

using PageScores = float[kPageTokens];

// A vector of early tokens, and one of late tokens. `shared` are the scores of the keys' mean.
template <int Count>
TURING_INLINE void score_codes(PageScores (&scores)[Count], const float* shared, const RatingTask& task,
                               const std::byte* summary, int vector) {
  constexpr int kGroups = kBandLines / 2;
  ByteDot<5> sums[Count][2];  // as in `add_key_band`
  TURING_UNROLL
  for (int i = 0; i < 2 * Count; ++i) sums[i / 2][i % 2].start(0);
  for (int band = 0; band < task.head_width / kBandWidth; ++band) {
    const std::byte* packed = summary + (1 + band * kSummaryBits) * kLineBytes;
    TURING_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const U32 early = unpack<kSummaryBits>(packed, group, vector),
                late = unpack<kSummaryBits>(packed, kGroups + group, vector);
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) {
        const U32 inputs = broadcast(task.rounded[r].groups[band * kGroups + group]);
        sums[r][0].add(early, inputs, group);
        sums[r][1].add(late, inputs, group);
      }
    }
  }
  const Half* scales = reinterpret_cast<const Half*>(summary) + vector * kLanes;
  TURING_UNROLL
  for (int i = 0; i < 2 * Count; ++i) {
    const int r = i / 2, first = i % 2 * kPageTokens / 2;
    const F32 dots = (as_floats(sums[r][i % 2].finish(0)) - task.rounded[r].middle) * task.rounded[r].scale;
    store(scores[r] + first + vector * kLanes,
          multiply_add(dots, load(scales + first), broadcast(shared[r])));
  }
}

// Leaves each page's peak in the room's first half, and the sum of its weights below that in the second.
template <int Count>
void weigh_summaries(const RatingTask& task) {
  const int width = task.head_width, size = codes::summary_bytes(width);
  const auto summary_of = [&](int page) {
    return task.summaries + static_cast<size_t>(task.pages[smaller(page, task.page_count - 1)]) * size;
  };
  for (int page = 0; page < task.page_count; ++page) {
    const std::byte *summary = summary_of(page), *ahead = summary_of(page + kSummariesAhead);
    for (int i = 0; i < size; i += kLineBytes) __builtin_prefetch(ahead + i, 0, 2);
    const auto* means = reinterpret_cast<const Half*>(summary + codes::means_offset(width));
    F32 products[Count] = {};
    for (int i = 0; i < width; i += kLanes) {
      TURING_UNROLL
      for (int r = 0; r < Count; ++r)
        products[r] = multiply_add(load(task.queries + r * width + i), load(means + i), products[r]);
    }
    for (int i = 0; task.means != nullptr && i < 2 * width; i += kLanes)
      store(task.means + i, load(task.means + i) + load(means + i));
    float shared[Count];
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) shared[r] = reduce(products[r], plus);
    alignas(64) PageScores scores[Count];
    for (int vector = 0; vector < kLineVectors; ++vector) score_codes(scores, shared, task, summary, vector);
    for (int r = 0; task.cap != 0 && r < Count; ++r)
      scale_values(scores[r], scores[r], kPageTokens, {1, task.cap}, Write::kReplace);
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) {
      F32 weights[kPageTokens / kLanes], peaks = load(scores[r]), sums{};
      TURING_UNROLL
      for (int v = 0; v < kPageTokens / kLanes; ++v)
        peaks = larger(peaks, weights[v] = load(scores[r] + v * kLanes));
      const float peak = reduce(peaks, larger);
      TURING_UNROLL
      for (F32& own : weights) own -= peak;
      exponentiate_roughly(weights);
      TURING_UNROLL
      for (const F32& own : weights) sums += own;
      task.room[r * task.page_count + page] = peak;
      task.room[(Count + r) * task.page_count + page] = reduce(sums, plus);
    }
  }
}

// Brings the pages' sums under one peak, and divides them by their total.
void share_out(float* sums, const float* page_peaks, int count) {
  F32 peaks = broadcast(-FLT_MAX), totals{};
  for (int i = 0; i < count; i += kLanes)
    peaks = kLaneNumbers < count - i ? larger(load(page_peaks + i, count - i), peaks) : peaks;
  const float peak = reduce(peaks, larger);
  for (int i = 0; i < count; i += kLanes) {
    const F32 weights = load(sums + i, count - i) * exponential(load(page_peaks + i, count - i) - peak);
    store(sums + i, weights, count - i);
    totals += kLaneNumbers < count - i ? weights : F32{};
  }
  scale_values(sums, sums, count, {1 / reduce(totals, plus)}, Write::kReplace);
}

void rate(const RatingTask& task) {
  with_count<kRatedQueries>(task.count, [&]<int Count>() { weigh_summaries<Count>(task); });
  for (int r = 0; r < task.count; ++r) {
    float* shares = task.room + (task.count + r) * task.page_count;
    share_out(shares, task.room + r * task.page_count, task.page_count);
    scale_values(task.ratings, shares, task.page_count, {1}, Write::kAdd);
  }
}

}  // namespace

extern const CompactKernels TURING_KERNELS{change_basis, attend_codes, rate};

}  // namespace turing::cpu
