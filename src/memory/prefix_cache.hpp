#pragma once

#include <deque>
#include <span>
#include <vector>

#include "base/token.hpp"
#include "memory/page_pool.hpp"

namespace turing {

// The pages of the last few finished sequences, kept so that a sequence which starts the same way need
// not compute them again. Pages are handed over, never shared.
class PrefixCache {
 public:
  PrefixCache(PagePool& pool, int max_entries) : pool_(pool), max_entries_(max_entries) {}

  int pages() const { return pages_; }

  // `table` holds the keys and values of `tokens`.
  void keep(std::vector<Token> tokens, PageTable table);
  // Moves the pages of the longest known prefix of `tokens` to the empty `table`; returns its length.
  int take(std::span<const Token> tokens, PageTable& table);
  // Gives back the oldest entries, last page first, until the pool has `count` free pages or nothing is left.
  void make_room(int count);

 private:
  struct Entry {
    std::vector<Token> tokens;
    PageTable table;
  };

  void shorten_oldest(int keep_pages);

  PagePool& pool_;
  int max_entries_;
  int pages_ = 0;
  std::deque<Entry> entries_;  // oldest first
};

}  // namespace turing
