// A block takes heads through one matrix, eight at a time, and each of its warps makes a band of them. Lane
// 4 * r + c sums every eighth row of the matrix from r on, in four columns, and ends with those of head r.
#include <algorithm>

#include "compute/cuda/kernels/common.cuh"
#include "compute/cuda/kernels/compaction.hpp"

namespace turing::cuda {
namespace {

using codes::kBandWidth;

constexpr int kTileHeads = 8;
constexpr int kMostChanges = 3;  // in one launch: queries, keys and values
constexpr int kMostWidth = 256;

struct Changes {
  BasisChange all[kMostChanges];
};

// Blocks are [any number, matrices, changes].
__global__ void __launch_bounds__(kMostWidth / kBandWidth * kLanes)
    change_basis_kernel(const __grid_constant__ Changes changes, int width) {
  __shared__ float4 inputs[kTileHeads / 4][kMostWidth];  // a component of four heads
  start_next_kernel();
  const BasisChange& change = changes.all[blockIdx.z];
  const int index = blockIdx.y, sharing = change.rows.width / width / change.count;
  const int count = change.rows.count * sharing, slice = lane_index() / 4;
  if (index >= change.count || static_cast<int>(blockIdx.x) * kTileHeads >= count) return;
  const int column = warp_index() * kBandWidth + lane_index() % 4 * 4;
  const float* matrix = change.matrices + index * width * width;
  const auto head_at = [&](int head) {
    return row_of(change.rows, head / sharing) + (index * sharing + head % sharing) * width;
  };
  for (int i = threadIdx.x * 32; i < width * width; i += blockDim.x * 32) prefetch(matrix + i);
  await_inputs();

  for (int first = blockIdx.x * kTileHeads; first < count; first += gridDim.x * kTileHeads) {
    // The block is two widths of threads.
    const int half = threadIdx.x / width, component = threadIdx.x % width;
    const auto x = [&](int i) { return head_at(min(first + 4 * half + i, count - 1))[component]; };
    inputs[half][component] = {x(0), x(1), x(2), x(3)};
    __syncthreads();

    float sums[kTileHeads][4] = {};
#pragma unroll 8
    for (int row = slice; row < width; row += 8) {
      const float4 m = *reinterpret_cast<const float4*>(matrix + row * width + column);
      const float4 a = inputs[0][row], b = inputs[1][row];
      const float factors[] = {m.x, m.y, m.z, m.w}, heads[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
      for (int i = 0; i < 4 * kTileHeads; ++i)
        sums[i / 4][i % 4] = fmaf(heads[i / 4], factors[i % 4], sums[i / 4][i % 4]);
    }
    // Each exchange halves the heads that a lane holds. The tree of sums is the same for all.
#pragma unroll
    for (int step = kTileHeads / 2; step > 0; step /= 2) {
      const bool is_upper = (slice & step) != 0;
#pragma unroll
      for (int i = 0; i < 4 * step; ++i) {
        const float lower = sums[i / 4][i % 4], upper = sums[i / 4 + step][i % 4];
        sums[i / 4][i % 4] =
            (is_upper ? upper : lower) + __shfl_xor_sync(~0U, is_upper ? lower : upper, 4 * step);
      }
    }
    if (first + slice < count) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        head_at(first + slice)[column + i] = sums[0][i] + change.offsets[index * width + column + i];
    }
    __syncthreads();
  }
}

}  // namespace

void change_basis(const Device& device, std::span<const BasisChange> changes, int head_width) {
  for (size_t first = 0; first < changes.size(); first += kMostChanges) {
    const int count = std::min<int>(changes.size() - first, kMostChanges);
    Changes some{};
    int tiles = 0, matrices = 0;
    for (int i = 0; i < count; ++i) {
      const BasisChange& change = some.all[i] = changes[first + i];
      tiles = std::max(tiles, divide_up(change.rows.split(head_width).count / change.count, kTileHeads));
      matrices = std::max(matrices, change.count);
    }
    // A block that takes several tiles finds its matrix in its own cache.
    const dim3 blocks(std::min(tiles, divide_up(4 * device.multiprocessors, matrices)), matrices, count);
    launch<change_basis_kernel>(device, {blocks, 2 * head_width}, some, head_width);
  }
}

}  // namespace turing::cuda
