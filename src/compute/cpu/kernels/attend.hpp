#pragma once

#include "compute/cpu/kernels/float_tile.hpp"
#include "compute/cpu/kernels/segment_softmax.hpp"

namespace turing::cpu {
namespace {

// Pages between the one that is read and the one that is fetched. More would not stay in the first-level
// cache.
inline constexpr int kPagesAhead = 2;

struct SegmentView {
  // A segment's keys are read page by page, then its values, and then the next one's keys.
  const Half* ahead_of(int read) const {
    const int turn = read + kPagesAhead;
    return turn < kSegmentPages       ? task.keys[turn]
           : turn < 2 * kSegmentPages ? task.values[turn - kSegmentPages]
                                      : task.keys[turn - kSegmentPages];
  }

  const SegmentTask& task;
  TileRange range;
};

template <int Count>
TURING_INLINE void score_keys(const SegmentView& view, int first, Scores* scores) {
  const int width = view.task.head_width;
  for (int page = view.range.first_page(); page < view.range.end_page(); ++page) {
    for (int key = 0; key < kPageTokens; key += kTileWidth) {
      F32 sums[Count][2] = {};
      add_float_products(sums, view.task.queries + first * width, width, view.task.keys[page] + key,
                         kPageTokens, width, view.ahead_of(page) + key * width);
      TURING_UNROLL
      for (int r = 0; r < Count; ++r) {
        store(scores[r] + page * kPageTokens + key, sums[r][0]);
        store(scores[r] + page * kPageTokens + key + kLanes, sums[r][1]);
      }
    }
  }
}

// Slots outside the range are skipped rather than weighted by zero: they may hold a stranger's NaN.
template <int Count>
TURING_INLINE void sum_values(const SegmentView& view, int first, const Scores* weights) {
  const int width = view.task.value_width;
  float* out = view.task.sums + first * width;
  std::memset(out, 0, Count * width * sizeof(float));
  for (int page = view.range.first_page(); page < view.range.end_page(); ++page) {
    const int begin = larger(view.range.begin, page * kPageTokens);
    const int end = smaller(view.range.end, (page + 1) * kPageTokens);
    for (int column = 0; column < width; column += kTileWidth) {
      F32 sums[Count][2];
      TURING_UNROLL
      for (int i = 0; i < 2 * Count; ++i)
        sums[i / 2][i % 2] = load(out + i / 2 * width + column + i % 2 * kLanes);
      add_float_products(sums, weights[0] + begin, kSegmentTokens,
                         view.task.values[page] + begin % kPageTokens * width + column, width, end - begin,
                         view.ahead_of(kSegmentPages + page) + column * kPageTokens);
      TURING_UNROLL
      for (int i = 0; i < 2 * Count; ++i)
        store(out + i / 2 * width + column + i % 2 * kLanes, sums[i / 2][i % 2]);
    }
  }
}

template <int Count>
void attend_tile(const SegmentTask& task, int first) {
  const Visible* visible = task.visible + first;
  const SegmentView view{task, {visible, Count}};
  alignas(64) Scores scores[Count];
  score_keys<Count>(view, first, scores);
  for (int r = 0; r < Count; ++r)
    task.totals[first + r] = weigh_scores(view.range, visible[r], task.cap, scores[r]);
  sum_values<Count>(view, first, scores);
}

inline void attend(const SegmentTask& task) {
  for (int first = 0; first < task.count; first += kFloatTile) {
    with_count<kFloatTile>(task.count - first, [&]<int Count>() { attend_tile<Count>(task, first); });
  }
}

}  // namespace
}  // namespace turing::cpu
