#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/batch.hpp"

namespace turing {

// A sequence's pages, in the order of its positions.
using PageTable = std::vector<int32_t>;

constexpr int pages_for(int64_t tokens) { return static_cast<int>(divide_up(tokens, kPageTokens)); }

// Hands out the cache's page numbers, lowest first, so memory that was never needed is never touched.
class PagePool {
 public:
  explicit PagePool(int pages) : size_(pages) {}

  int size() const { return size_; }
  int used() const { return first_untouched_ - static_cast<int>(returned_.size()); }
  int free() const { return size_ - used(); }
  // The most pages that were ever in use at once.
  int peak() const { return first_untouched_; }

  // Appends `count` pages, which must be free, to `table`.
  void grow(PageTable& table, int count);
  // Takes back all but the first `keep` pages of `table`.
  void shrink(PageTable& table, int keep);

 private:
  int size_;
  int first_untouched_ = 0;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> returned_;
};

}  // namespace turing
