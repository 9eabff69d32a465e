#pragma once

#include "base/platform.hpp"
#include "base/thread_pool.hpp"
#include "compute/cuda/expert_layout.hpp"

namespace turing::cuda {

// A layer's experts in the host's memory, as the CPU's panels. It must outlive every copy from it.
class HostCopy {
 public:
  HostCopy(const GpuExpertLayer& layer, ThreadPool& readers);

  const std::byte* panels(int expert) const { return memory_.as<std::byte>() + expert * stride_; }

  // False when the system will not lock that much. Copies then still work, more slowly, and block the host.
  bool pin();
  bool is_pinned() const { return pinned_ != nullptr; }

 private:
  size_t stride_;
  size_t bytes_;
  VirtualMemory memory_;
  Owned<void*, cudaHostUnregister> pinned_;
};

}  // namespace turing::cuda
