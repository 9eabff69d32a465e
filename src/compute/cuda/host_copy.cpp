#include "compute/cuda/host_copy.hpp"

#include <vector>

#include "formats/long_reads.hpp"

namespace turing::cuda {
namespace {

constexpr size_t kReadBytes = 4 << 20;

}  // namespace

HostCopy::HostCopy(const GpuExpertLayer& layer, ThreadPool& readers)
    : stride_(layer.layout.panel_bytes),
      bytes_(layer.experts() * stride_),
      memory_(bytes_, VirtualMemory::Pages::kHuge) {
  const ExpertLayout& layout = layer.layout;
  readers.run(3 * layer.experts(), [&](int task, int) {
    const int expert = task / 3, part = task % 3;
    std::vector<std::byte> rows;
    pack_in_long_reads(layout.sources(layer.parts, expert)[part], kReadBytes, rows,
                       memory_.as<std::byte>() + expert * stride_ + layout.parts[part].panels_at);
  });
}

bool HostCopy::pin() {
  if (cudaHostRegister(memory_.as<void>(), bytes_, cudaHostRegisterDefault) == cudaSuccess) {
    pinned_.reset(memory_.as<void>());
  } else {
    cudaGetLastError();  // forgets it
  }
  return is_pinned();
}

}  // namespace turing::cuda
