#include "compute/cuda/gpu_pages.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing::cuda {
namespace {

int stored_width_for(int head_width) {
  const int* width = std::ranges::lower_bound(kHeadWidths, head_width);
  if (width == std::end(kHeadWidths))
    fail("heads are {} wide; the CUDA back end's limit is {}", head_width, width[-1]);
  return *width;
}

}  // namespace

GpuPages::GpuPages(const Device& device, Borrower& borrower, const DeviceMemory& workspace, KvShape shape)
    : KvPages(shape),
      device_(device),
      workspace_(workspace),
      stored_width_(stored_width_for(shape.head_width)),
      memory_(device, borrower, shape.pages,
              2 * sizeof(uint16_t) * kPageTokens * stored_width_ * shape.heads) {}

void GpuPages::copy(int from, int to) const {
  const std::span source = memory_.pages(from, 1);
  check(cudaMemcpyAsync(memory_.pages(to, 1).data(), source.data(), source.size(), cudaMemcpyDeviceToDevice,
                        device_.stream));
}

std::vector<uint64_t> GpuPages::checksums(std::span<const int32_t> pages) const {
  std::vector<uint64_t> result(pages.size());
  const std::span sums = workspace_.as<uint64_t>();
  invariant(2 * pages.size() <= sums.size(), "checksums fit the workspace");
  auto* indices = reinterpret_cast<int32_t*>(sums.data() + pages.size());
  check(cudaMemcpyAsync(indices, pages.data(), pages.size_bytes(), cudaMemcpyHostToDevice, device_.stream));
  checksum(device_, sums.data(), memory_.as<uint4>().data(), memory_.pages(0, 1).size(),
           {indices, pages.size()});
  check(cudaMemcpyAsync(result.data(), sums.data(), std::span(result).size_bytes(), cudaMemcpyDeviceToHost,
                        device_.stream));
  device_.wait();
  return result;
}

}  // namespace turing::cuda
