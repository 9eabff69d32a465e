#include "models/blocks/entry_block.hpp"

#include <algorithm>

#include "base/half.hpp"

namespace turing {
namespace {

int64_t bytes_of_page(const EntryShape& shape) {
  return int64_t{shape.page_entries()} * shape.width * static_cast<int>(sizeof(Half));
}

}  // namespace

EntryCache& EntryBlock::add_cache(int width, int span, int window) {
  return caches_.emplace_back(EntryCache{{width, span}, window});
}

int64_t EntryBlock::page_bytes() const {
  int64_t bytes = 0;
  for (const EntryCache& cache : caches_) bytes += bytes_of_page(cache.shape);
  return bytes;
}

int64_t EntryBlock::window_page_bytes() const {
  int64_t bytes = 0;
  for (const EntryCache& cache : caches_) bytes += cache.window > 0 ? bytes_of_page(cache.shape) : 0;
  return bytes;
}

int EntryBlock::window() const {
  int longest = 0;
  for (const EntryCache& cache : caches_) longest = std::max(longest, cache.window);
  return longest;
}

void EntryBlock::allocate_state(Backend& backend, PageCounts pages, int context) {
  for (EntryCache& cache : caches_) {
    const bool slides = cache.window > 0 && pages.windowed > 0;
    cache.shape.kind = slides ? PageKind::kWindowed : PageKind::kFull;
    cache.shape.pages = slides ? pages.windowed : pages.full;
    cache.pages = backend.latent().allocate_pages(cache.shape);
    if (cache.is_indexed) backend.latent().reserve_selection(divide_up(context, cache.shape.span));
  }
}

void EntryBlock::copy_page(Backend& backend, PageKind kind, int from, int to) {
  for (const EntryCache& cache : caches_) {
    if (cache.shape.kind == kind) backend.latent().copy_page(*cache.pages, from, to);
  }
}

void EntryBlock::for_each_paged(PageKind kind, FunctionRef<void(Paged&)> visit) {
  for (const EntryCache& cache : caches_) {
    if (cache.shape.kind == kind) visit(*cache.pages);
  }
}

}  // namespace turing
