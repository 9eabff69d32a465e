#include "memory/page_pool.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing {
namespace {

// Shorter gaps are left to replies, until they make up this share of the touched pages.
constexpr int kLongRun = 8;
constexpr int kGapsOneIn = 8;

}  // namespace

void PagePool::grow(PageTable& table, int count) {
  invariant(count <= free(), "only free pages are handed out");
  while (count > 0) {
    const Run run = take_run(count, table.empty() ? -1 : table.back() + 1);
    for (int offset = 0; offset < run.length; ++offset) table.push_back(run.first + offset);
    used_ += run.length;
    count -= run.length;
  }
}

void PagePool::give_back(int32_t page) {
  --used_;
  Run gap{page, 1};
  if (gaps_.contains(page + 1)) gap.length += remove_gap(page + 1).length;
  if (auto before = gaps_.lower_bound(page); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == page) {
      const Run earlier = remove_gap(before->first);
      gap = {earlier.first, earlier.length + gap.length};
    }
  }
  add_gap(gap);
}

// The gap at `next_to`, else the shortest that is long enough, else the longest or untouched pages.
PagePool::Run PagePool::take_run(int wanted, int32_t next_to) {
  int32_t first = next_to;
  if (!gaps_.contains(next_to)) {
    auto best = gaps_by_length_.lower_bound({wanted, 0});
    if (best == gaps_by_length_.end()) {
      const bool only_short = gaps_.empty() || (--best)->first < kLongRun;
      const bool few = (first_untouched_ - used_) * kGapsOneIn <= first_untouched_;
      if (only_short && few && first_untouched_ < size_) {
        const int length = std::min(wanted, size_ - first_untouched_);
        return {std::exchange(first_untouched_, first_untouched_ + length), length};
      }
    }
    first = best->second;
  }
  const Run gap = remove_gap(first);
  if (gap.length > wanted) add_gap({first + wanted, gap.length - wanted});
  return {first, std::min(gap.length, wanted)};
}

void PagePool::add_gap(Run gap) {
  gaps_.emplace(gap.first, gap.length);
  gaps_by_length_.emplace(gap.length, gap.first);
}

PagePool::Run PagePool::remove_gap(int32_t first) {
  const int length = gaps_.extract(first).mapped();
  gaps_by_length_.erase({length, first});
  return {first, length};
}

}  // namespace turing
