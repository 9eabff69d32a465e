#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "memory/page_pool.hpp"

namespace turing {

// The checksums of one pool's cached pages. In memory without error correction, one flipped bit of a cached
// prefix would spoil every reply that starts with it. Until it is turned on it does nothing.
class PageSeals {
 public:
  // One for each page, as its memory is now. It waits for the device.
  using Checksums = std::function<std::vector<uint64_t>(std::span<const int32_t> pages)>;
  using OnDamage = std::function<void(size_t pages)>;

  void turn_on(Checksums checksums, OnDamage on_damage);
  bool is_on() const { return checksums_ != nullptr; }

  // No slot of the page will be written again before it is removed. A seal that it has already stands.
  void add(int32_t page);
  void remove(int32_t page);
  // Takes the checksums of the pages that have none yet.
  void seal();
  // Those of `pages` that have changed since they were sealed, in the same order.
  PageTable find_damaged(PageTable pages);
  int64_t damaged_so_far() const { return damaged_; }

 private:
  Checksums checksums_;
  OnDamage on_damage_;
  std::set<int32_t> unsealed_;
  std::map<int32_t, uint64_t> seals_;
  int64_t damaged_ = 0;
};

}  // namespace turing
