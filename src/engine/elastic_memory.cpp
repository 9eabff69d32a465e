#include "engine/elastic_memory.hpp"

#include <algorithm>

namespace turing {
namespace {

constexpr int kBlockPages = 8;
// Old prompts may keep this share of the budget. The rest of them goes a block at each step, so a follow-up
// that comes at once still finds all of its own.
constexpr int kIdleOneIn = 8;

int first_page(const PagePool& pool, int block) { return std::min(block * kBlockPages, pool.size()); }

}  // namespace

ElasticMemory::ElasticMemory(const SharedBudget& budget, Model& model, Experts& experts, Scheduler& scheduler)
    : budget_(budget),
      model_(model),
      experts_(experts),
      scheduler_(scheduler),
      pools_{Pool{PageKind::kFull, scheduler.pool(), model.info().page_bytes},
             Pool{PageKind::kWindowed, scheduler.windows().pool(), model.info().window_page_bytes}} {
  if (pools_[1].pages.size() > 0) pools_[0].page_bytes -= pools_[1].page_bytes;
  for (Pool& pool : pools_) {
    pool.is_held.assign(divide_up(pool.pages.size(), kBlockPages), true);
    pool.held_pages = pool.pages.size();
  }
  give_back();
}

int64_t ElasticMemory::page_bytes() const {
  int64_t bytes = scheduler_.states().pool().peak() * budget_.state_bytes;
  for (const Pool& pool : pools_) bytes += pool.held_pages * pool.page_bytes;
  return bytes;
}

void ElasticMemory::cover() {
  int64_t bytes = page_bytes();
  for (const Pool& pool : pools_) {
    find_used_blocks(pool);
    for (int block = 0; block < std::ssize(is_used_); ++block) {
      if (is_used_[block] && !pool.is_held[block])
        bytes += (first_page(pool.pages, block + 1) - first_page(pool.pages, block)) * pool.page_bytes;
    }
  }
  experts_.resize_cache(budget_.bytes - bytes);
  for (Pool& pool : pools_) change_hands(pool, true);
}

void ElasticMemory::give_back() {
  const int64_t idle_pages = budget_.bytes / kIdleOneIn / std::max<int64_t>(pools_[0].page_bytes, 1);
  scheduler_.trim_cache(static_cast<int>(std::min<int64_t>(idle_pages, INT32_MAX)), kBlockPages);
  for (Pool& pool : pools_) change_hands(pool, false);
  experts_.resize_cache(budget_.bytes - page_bytes());
}

void ElasticMemory::find_used_blocks(const Pool& pool) {
  is_used_.assign(pool.is_held.size(), true);
  pool.pages.for_each_free_run([&](int first, int end) {
    const auto end_block = end == pool.pages.size() ? std::ssize(is_used_) : end / kBlockPages;
    for (int block = divide_up(first, kBlockPages); block < end_block; ++block) is_used_[block] = false;
  });
}

// Reclaims the used blocks that are lent, or else lends the unused ones that are held.
void ElasticMemory::change_hands(Pool& pool, bool holds) {
  find_used_blocks(pool);
  const auto blocks = static_cast<int>(is_used_.size());
  for (int block = 0; block < blocks; ++block) {
    const int first = first_page(pool.pages, block);
    for (; block < blocks && is_used_[block] == holds && pool.is_held[block] != holds; ++block)
      pool.is_held[block] = holds;
    const int count = first_page(pool.pages, block) - first;
    if (count == 0) continue;
    pool.held_pages += holds ? count : -count;
    model_.for_each_paged(
        pool.kind, [&](Paged& paged) { holds ? paged.reclaim(first, count) : paged.lend(first, count); });
  }
}

}  // namespace turing
