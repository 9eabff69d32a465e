#pragma once

#include "compute/cpu/kernels/float_tile.hpp"
#include "compute/cpu/kernels/segment_softmax.hpp"

namespace turing::cpu {
namespace {

struct SegmentView {
  const SegmentTask& task;
  TileRange range;
};

// Reading a page's keys fetches its values, and reading those fetches keys of the next segment, so
// memory stays busy throughout.
template <int Count>
TURING_INLINE void score_keys(const SegmentView& view, int first, Scores* scores) {
  const int width = view.task.head_width;
  for (int page = view.range.first_page(); page < view.range.end_page(); ++page) {
    for (int key = 0; key < kPageTokens; key += kTileWidth) {
      F32 sums[Count][2] = {};
      add_float_products(sums, view.task.queries + first * width, width, view.task.keys[page] + key,
                         kPageTokens, width, view.task.values[page] + key * width);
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
  for (int column = 0; column < width; column += kTileWidth) {
    F32 sums[Count][2] = {};
    for (int page = view.range.first_page(); page < view.range.end_page(); ++page) {
      const int begin = larger(view.range.begin, page * kPageTokens);
      const int end = smaller(view.range.end, (page + 1) * kPageTokens);
      const int offset = begin % kPageTokens * width + column;
      add_float_products(sums, weights[0] + begin, kSegmentTokens, view.task.values[page] + offset, width,
                         end - begin, view.task.keys[page + kSegmentPages] + column * kPageTokens);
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
