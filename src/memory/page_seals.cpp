#include "memory/page_seals.hpp"

#include <utility>

namespace turing {

void PageSeals::turn_on(Checksums checksums, OnDamage on_damage) {
  checksums_ = std::move(checksums);
  on_damage_ = std::move(on_damage);
}

void PageSeals::add(int32_t page) {
  if (is_on() && !seals_.contains(page)) unsealed_.insert(page);
}

void PageSeals::remove(int32_t page) {
  unsealed_.erase(page);
  seals_.erase(page);
}

void PageSeals::seal() {
  if (unsealed_.empty()) return;
  const PageTable pages(unsealed_.begin(), unsealed_.end());
  const std::vector<uint64_t> sums = checksums_(pages);
  for (size_t i = 0; i < pages.size(); ++i) seals_[pages[i]] = sums[i];
  unsealed_.clear();
}

PageTable PageSeals::find_damaged(PageTable pages) {
  std::erase_if(pages, [&](int32_t page) { return !seals_.contains(page); });
  if (pages.empty()) return {};
  const std::vector<uint64_t> sums = checksums_(pages);
  PageTable damaged;
  for (size_t i = 0; i < pages.size(); ++i) {
    if (sums[i] != seals_.at(pages[i])) damaged.push_back(pages[i]);
  }
  damaged_ += std::ssize(damaged);
  if (!damaged.empty()) on_damage_(damaged.size());
  return damaged;
}

}  // namespace turing
