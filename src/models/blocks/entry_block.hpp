#pragma once

#include <deque>

#include "compute/latent.hpp"
#include "models/blocks/block.hpp"

namespace turing {

// One kind of entry that a block keeps.
struct EntryCache {
  EntryShape shape;
  int window;  // how many of the latest positions it is read for; 0 for all
  bool is_indexed = false;
  std::unique_ptr<EntryPages> pages;  // once the block's state is allocated
};

// A block whose state is caches of entries, in pages of either kind.
class EntryBlock : public Block {
 public:
  bool mixes_tokens() const final { return true; }
  int64_t page_bytes() const final;
  int64_t window_page_bytes() const final;
  int window() const final;
  void allocate_state(Backend& backend, PageCounts pages, int context) final;
  void copy_page(Backend& backend, PageKind kind, int from, int to) final;
  void for_each_paged(PageKind kind, FunctionRef<void(Paged&)> visit) final;

  // While the block is constructed, for it and its parts. It lasts as long as the block.
  EntryCache& add_cache(int width, int span, int window);

 private:
  std::deque<EntryCache> caches_;
};

}  // namespace turing
