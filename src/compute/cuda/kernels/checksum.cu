// A block for each page. Every eight bytes are scrambled with their place and summed, so the order of the
// additions is free.
#include "base/digest.hpp"
#include "compute/cuda/kernels/common.cuh"

namespace turing::cuda {
namespace {

constexpr int kWarps = 16;

__global__ void __launch_bounds__(kWarps* kLanes)
    checksum_kernel(uint64_t* sums, const uint4* pool, size_t page_words, const int32_t* pages) {
  start_next_kernel();
  await_inputs();
  const uint4* page = pool + pages[blockIdx.x] * page_words;
  uint64_t sum = 0;
#pragma unroll 4
  for (size_t i = threadIdx.x; i < page_words; i += kWarps * kLanes) {
    const uint4 words = page[i];
    sum += scramble(uint64_t{words.y} << 32 | words.x, 2 * i) +
           scramble(uint64_t{words.w} << 32 | words.z, 2 * i + 1);
  }
  for (int step = 1; step < kLanes; step *= 2) sum += __shfl_xor_sync(~0U, sum, step);
  __shared__ uint64_t warps[kWarps];
  if (lane_index() == 0) warps[warp_index()] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += warps[warp];
  sums[blockIdx.x] += sum;
}

}  // namespace

void add_checksums(const Device& device, uint64_t* sums, const uint4* pool, size_t page_bytes,
                   std::span<const int32_t> pages) {
  launch<checksum_kernel>(device, {dim3(pages.size()), kWarps * kLanes}, sums, pool,
                          page_bytes / sizeof(uint4), pages.data());
}

}  // namespace turing::cuda
