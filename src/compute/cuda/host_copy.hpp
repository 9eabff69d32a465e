#pragma once

#include "base/thread_pool.hpp"
#include "compute/cuda/expert_layout.hpp"
#include "compute/cuda/pinnable_memory.hpp"

namespace turing::cuda {

// A layer's experts in the host's memory, as the CPU's panels.
class HostCopy : public PinnableMemory {
 public:
  HostCopy(const GpuExpertLayer& layer, ThreadPool& readers);

  const std::byte* panels(int expert) const { return data() + expert * stride_; }

 private:
  size_t stride_;
};

}  // namespace turing::cuda
