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

GpuPages::GpuPages(const Device& device, Borrower& borrower, KvShape shape)
    : KvPages(shape),
      device_(device),
      stored_width_(stored_width_for(shape.head_width)),
      memory_(device, borrower, shape.pages,
              2 * sizeof(uint16_t) * kPageTokens * stored_width_ * shape.heads) {}

void GpuPages::copy(int from, int to) const {
  const std::span source = memory_.pages(from, 1);
  check(cudaMemcpyAsync(memory_.pages(to, 1).data(), source.data(), source.size(), cudaMemcpyDeviceToDevice,
                        device_.stream));
}

}  // namespace turing::cuda
