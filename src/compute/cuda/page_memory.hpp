#pragma once

#include "compute/cuda/device.hpp"

namespace turing::cuda {

// Whoever can use pages that hold nothing. `part` lies within `pool`, a whole allocation.
class Borrower {
 public:
  virtual ~Borrower() = default;
  virtual void borrow(std::span<std::byte> pool, std::span<std::byte> part) = 0;
  // For whatever is enqueued afterwards, `part` is the lender's again, and holds no infinite 16-bit floats.
  virtual void give_back(std::span<std::byte> pool, std::span<std::byte> part) = 0;
};

// Equal pages in one allocation, for a `Paged` to lend.
class PageMemory : public DeviceMemory {
 public:
  PageMemory() = default;
  PageMemory(const Device& device, Borrower& borrower, int pages, size_t page_bytes)
      : DeviceMemory(device.allocate(pages * page_bytes)), borrower_(&borrower), page_bytes_(page_bytes) {}

  void lend(int first, int count) const { borrower_->borrow(as<std::byte>(), pages(first, count)); }
  void reclaim(int first, int count) const { borrower_->give_back(as<std::byte>(), pages(first, count)); }

  std::span<std::byte> pages(int first, int count) const {
    return as<std::byte>().subspan(first * page_bytes_, count * page_bytes_);
  }

 private:
  Borrower* borrower_ = nullptr;
  size_t page_bytes_ = 0;
};

}  // namespace turing::cuda
