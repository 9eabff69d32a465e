#pragma once

#include "base/platform.hpp"
#include "compute/cuda/device.hpp"

namespace turing::cuda {

// The host's memory, for weights that the CPU reads and the link carries. It must outlive every copy from it.
class PinnableMemory {
 public:
  explicit PinnableMemory(size_t bytes) : bytes_(bytes), memory_(bytes, VirtualMemory::Pages::kHuge) {}

  std::byte* data() const { return memory_.as<std::byte>(); }

  // False when the system will not lock that much. Copies then still work, more slowly, and block the host.
  bool pin() {
    if (cudaHostRegister(data(), bytes_, cudaHostRegisterDefault) == cudaSuccess) {
      pinned_.reset(data());
    } else {
      cudaGetLastError();  // forgets it
    }
    return is_pinned();
  }
  bool is_pinned() const { return pinned_ != nullptr; }

 private:
  size_t bytes_;
  VirtualMemory memory_;
  Owned<void*, cudaHostUnregister> pinned_;
};

}  // namespace turing::cuda
