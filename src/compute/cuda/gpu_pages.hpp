#pragma once

#include <vector>

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/cuda/page_memory.hpp"

namespace turing::cuda {

class GpuPages : public KvPages {
 public:
  // The `workspace` is used only during `checksums`.
  GpuPages(const Device& device, Borrower& borrower, const DeviceMemory& workspace, KvShape shape);

  void lend(int first, int count) override { memory_.lend(first, count); }
  void reclaim(int first, int count) override { memory_.reclaim(first, count); }

  Pages view() const { return {memory_.as<uint16_t>().data(), shape.heads, shape.head_width, stored_width_}; }
  void copy(int from, int to) const;

  // Between steps: 64 bits for each of those pages, which stay on the device. Slots that no sequence has
  // written count too. Virtual, so that it can be called from outside the module.
  virtual std::vector<uint64_t> checksums(std::span<const int32_t> pages) const;

 private:
  const Device& device_;
  const DeviceMemory& workspace_;
  int stored_width_;
  PageMemory memory_;
};

}  // namespace turing::cuda
