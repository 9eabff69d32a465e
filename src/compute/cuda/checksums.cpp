#include "compute/cuda/checksums.hpp"

#include "base/error.hpp"
#include "compute/cuda/kernels/kernels.hpp"

namespace turing::cuda {

void checksum_pages(const Device& device, const DeviceMemory& workspace, std::span<uint64_t> sums,
                    std::span<const int32_t> pages, std::span<const Paged* const> layers) {
  if (pages.empty()) return;
  invariant(sums.size() == pages.size() && 2 * pages.size() <= workspace.as<uint64_t>().size(),
            "checksums fit the workspace");
  uint64_t* totals = workspace.as<uint64_t>().data();
  auto* indices = reinterpret_cast<int32_t*>(totals + pages.size());
  check(cudaMemcpyAsync(indices, pages.data(), pages.size_bytes(), cudaMemcpyHostToDevice, device.stream));
  check(cudaMemsetAsync(totals, 0, sums.size_bytes(), device.stream));
  for (const Paged* layer : layers) {
    const std::span first = layer->bytes_of(0);
    add_checksums(device, totals, reinterpret_cast<const uint4*>(first.data()), first.size(),
                  {indices, pages.size()});
  }
  check(cudaMemcpyAsync(sums.data(), totals, sums.size_bytes(), cudaMemcpyDeviceToHost, device.stream));
  device.wait();
}

}  // namespace turing::cuda
