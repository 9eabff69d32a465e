#pragma once

#include "compute/cuda/kernels/common.cuh"

// A block's choice of the highest of many scores.
namespace turing::cuda {

inline constexpr int kRankingThreads = 256;  // one for each value of a byte

// A NaN counts as 0.
__device__ inline uint32_t rank_of(float score) { return ordered_bits(score == score ? score : 0); }

// Of the threads before this one.
__device__ inline int count_before(int own) {
  __shared__ int warps[kRankingThreads / kLanes];
  int through = own;
  for (int step = 1; step < kLanes; step *= 2) {
    const int other = __shfl_sync(~0U, through, max(lane_index() - step, 0));
    through += lane_index() >= step ? other : 0;
  }
  __syncthreads();
  if (lane_index() == kLanes - 1) warps[warp_index()] = through;
  __syncthreads();
  for (int warp = 0; warp < warp_index(); ++warp) through += warps[warp];
  return through - own;
}

// Writes the places of the best `budget`, counted from `first`, in ascending order; of equals the earlier
// wins. It finds the least rank that is chosen, a byte at a time. Then each thread writes what is chosen of
// its own run.
__device__ inline void keep_best(float* chosen, int budget, const float* scores, int count, int first) {
  __shared__ int tallies[kRankingThreads], found_byte, found_ties;
  const int thread = threadIdx.x;
  uint32_t least = 0;
  int ties = budget;  // how many are still wanted of those that begin as `least` does
  for (int shift = 24; shift >= 0; shift -= 8) {
    tallies[thread] = 0;
    __syncthreads();
#pragma unroll 4
    for (int entry = thread; entry < count; entry += kRankingThreads) {
      const uint32_t byte = (rank_of(scores[entry]) ^ least) >> shift;
      if (byte < kRankingThreads) atomicAdd(&tallies[byte], 1);
    }
    __syncthreads();
    const int byte = kRankingThreads - 1 - thread, own = tallies[byte], above = count_before(own);
    if (above < ties && above + own >= ties) found_byte = byte, found_ties = ties - above;
    __syncthreads();
    least |= static_cast<uint32_t>(found_byte) << shift;
    ties = found_ties;
  }

  const int run = divide_up(count, kRankingThreads), begin = thread * run, end = min(begin + run, count);
  int better = 0, equal = 0;
  for (int entry = begin; entry < end; ++entry) {
    better += rank_of(scores[entry]) > least;
    equal += rank_of(scores[entry]) == least;
  }
  const int equal_before = count_before(equal);
  chosen += count_before(better) + min(equal_before, ties);
  ties -= equal_before;
  for (int entry = begin; entry < end; ++entry) {
    const uint32_t rank = rank_of(scores[entry]);
    if (rank > least || (rank == least && ties-- > 0)) *chosen++ = first + entry;
  }
}

}  // namespace turing::cuda
