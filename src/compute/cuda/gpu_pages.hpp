#pragma once

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/cuda/page_memory.hpp"

namespace turing::cuda {

class GpuPages : public KvPages {
 public:
  GpuPages(const Device& device, Borrower& borrower, KvShape shape);

  void lend(int first, int count) override { memory_.lend(first, count); }
  void reclaim(int first, int count) override { memory_.reclaim(first, count); }
  std::span<std::byte> bytes_of(int page) const override { return memory_.pages(page, 1); }

  Pages view() const { return {memory_.as<uint16_t>().data(), shape.heads, shape.head_width, stored_width_}; }
  void copy(int from, int to) const;

 private:
  const Device& device_;
  int stored_width_;
  PageMemory memory_;
};

}  // namespace turing::cuda
