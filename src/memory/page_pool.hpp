#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/batch.hpp"

namespace turing {

// A sequence's pages, in the order of its positions.
using PageTable = std::vector<int32_t>;

constexpr int pages_for(int64_t tokens) { return static_cast<int>(divide_up(tokens, kPageTokens)); }

// Hands out the cache's page numbers. A prompt gets long runs of neighbours, which attention reads as one
// stream, and a reply fills the gaps. Memory that was never needed is never touched.
class PagePool {
 public:
  explicit PagePool(int pages) : size_(pages) {}

  int size() const { return size_; }
  int used() const { return used_; }
  int free() const { return size_ - used_; }
  // How many pages were ever handed out, and so take memory.
  int peak() const { return first_untouched_; }

  // Appends `count` pages, which must be free, to `table`.
  void grow(PageTable& table, int count);
  void give_back(int32_t page);

  // Calls `visit(first, end)` for each longest run of free pages.
  template <class Visit>
  void for_each_free_run(const Visit& visit) const {
    int tail = first_untouched_;
    for (const auto& [first, length] : gaps_) {
      if (first + length == first_untouched_) {
        tail = first;
      } else {
        visit(first, first + length);
      }
    }
    if (tail < size_) visit(tail, size_);
  }

 private:
  struct Run {
    int32_t first;
    int length;
  };

  Run take_run(int wanted, int32_t next_to);
  void add_gap(Run gap);
  Run remove_gap(int32_t first);

  int size_;
  int used_ = 0;
  int first_untouched_ = 0;
  std::map<int32_t, int> gaps_;  // the lengths of the runs of returned pages, by their first page
  std::set<std::pair<int, int32_t>> gaps_by_length_;
};

}  // namespace turing
