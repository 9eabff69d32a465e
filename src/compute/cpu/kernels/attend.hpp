#pragma once

#include <cfloat>

#include "compute/batch.hpp"
#include "compute/cpu/kernels.hpp"
#include "compute/cpu/kernels/elementwise.hpp"
#include "compute/cpu/kernels/float_tile.hpp"

// A tile of queries covers every key that one of them sees. A key that a query does not see gets a
// weight of exactly zero, so the query's sums are those that it would have had alone.
namespace turing::cpu {
namespace {

using Scores = float[kSegmentTokens];

// Here positions count from the segment's start.
struct SegmentView {
  const SegmentTask& task;
  Visible range;  // what any query of the tile sees

  int first_page() const { return range.begin / kPageTokens; }
  int end_page() const { return (range.end + kPageTokens - 1) / kPageTokens; }
  size_t page_id(int page) const { return task.pages[task.segment * (kSegmentTokens / kPageTokens) + page]; }
  const Half* keys(int page) const { return task.keys + page_id(page) * kPageTokens * task.head_width; }
  const Half* values(int page) const { return task.values + page_id(page) * kPageTokens * task.value_width; }
  const Half* next_keys(int page) const {
    const int next = (task.segment + 1) * kSegmentTokens + page * kPageTokens;
    return keys(next < task.visible[0].end ? page + kSegmentTokens / kPageTokens : page);
  }
};

TURING_INLINE Visible within_segment(Visible visible, int segment) {
  const auto clamp = [&](int position) {
    return larger(0, smaller(position - segment * kSegmentTokens, kSegmentTokens));
  };
  return {clamp(visible.begin), clamp(visible.end)};
}

// Reading a page's keys fetches its values, and reading those fetches keys of the next segment, so
// memory stays busy throughout.
template <int Count>
TURING_INLINE void score_keys(const SegmentView& view, int first, Scores* scores) {
  const int width = view.task.head_width;
  for (int page = view.first_page(); page < view.end_page(); ++page) {
    for (int key = 0; key < kPageTokens; key += kTileWidth) {
      F32 sums[Count][2] = {};
      add_float_products(sums, view.task.queries + first * width, width, view.keys(page) + key, kPageTokens,
                         width, view.values(page) + key);
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) {
        store(scores[r] + page * kPageTokens + key, sums[r][0]);
        store(scores[r] + page * kPageTokens + key + kLanes, sums[r][1]);
      }
    }
  }
}

// Turns one query's scores into exp(score - peak).
inline SoftmaxTotals weigh_scores(const SegmentView& view, Visible seen, float* scores) {
  const int begin = view.first_page() * kPageTokens, end = view.end_page() * kPageTokens;
  if (const float cap = view.task.cap; cap != 0)
    scale_values(scores + begin, scores + begin, end - begin, {1, cap}, Write::kReplace);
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

// Slots outside the range are skipped rather than weighted by zero: they may hold a stranger's NaN.
template <int Count>
TURING_INLINE void sum_values(const SegmentView& view, int first, const Scores* weights) {
  const int width = view.task.value_width;
  for (int column = 0; column < width; column += kTileWidth) {
    F32 sums[Count][2] = {};
    for (int page = view.first_page(); page < view.end_page(); ++page) {
      const int begin = larger(view.range.begin, page * kPageTokens);
      const int end = smaller(view.range.end, (page + 1) * kPageTokens);
      const int offset = begin % kPageTokens * width + column;
      add_float_products(sums, weights[0] + begin, kSegmentTokens, view.values(page) + offset, width,
                         end - begin, view.next_keys(page) + offset);
    }
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) {
      store(view.task.sums + (first + r) * width + column, sums[r][0]);
      store(view.task.sums + (first + r) * width + column + kLanes, sums[r][1]);
    }
  }
}

template <int Count>
void attend_tile(const SegmentTask& task, int first) {
  const Visible* visible = task.visible + first;
  const SegmentView view{task, within_segment({visible[0].begin, visible[Count - 1].end}, task.segment)};
  alignas(64) Scores scores[Count];
  score_keys<Count>(view, first, scores);
  for (int r = 0; r < Count; ++r) {
    task.totals[first + r] = weigh_scores(view, within_segment(visible[r], task.segment), scores[r]);
  }
  sum_values<Count>(view, first, scores);
}

inline void attend(const SegmentTask& task) {
  for (int first = 0; first < task.count; first += kFloatTile) {
    with_count<kFloatTile>(task.count - first, [&]<int Count>() { attend_tile<Count>(task, first); });
  }
}

}  // namespace
}  // namespace turing::cpu
