#pragma once

#include <cmath>

#include "base/arithmetic.hpp"
#include "base/half.hpp"
#include "compute/cuda/kernels/intrinsics.cuh"
#include "compute/cuda/kernels/kernels.hpp"

namespace turing::cuda {

inline constexpr int kLanes = 32;

struct Grid {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;
  cudaStream_t stream = nullptr;  // or the device's own
  // Blocks that start early crowd onto the first multiprocessors with room, which a few long ones cannot
  // afford.
  bool starts_early = true;
};

template <auto Kernel, class... Args>
void launch(const Device& device, Grid grid, const Args&... args) {
  if (grid.blocks.x == 0) return;
  static const bool overlaps = device.prepare(reinterpret_cast<const void*>(Kernel));
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = overlaps && grid.starts_early;
  const cudaLaunchConfig_t config{grid.blocks,
                                  dim3(grid.threads),
                                  static_cast<size_t>(grid.shared_bytes),
                                  grid.stream != nullptr ? grid.stream : device.stream,
                                  &overlap,
                                  1};
  check(cudaLaunchKernelEx(&config, Kernel, args...));
}

__device__ inline int lane_index() { return threadIdx.x % kLanes; }
__device__ inline int warp_index() { return threadIdx.x / kLanes; }
__device__ inline int warp_count() { return blockDim.x / kLanes; }

// Over each group of `Lanes` neighbours; all of them get the result.
template <int Lanes = kLanes>
__device__ float lanes_sum(float value) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

// Over the lanes that are multiples of `Stride` apart.
template <int Stride>
__device__ float strided_lanes_sum(float value) {
#pragma unroll
  for (int step = Stride; step < kLanes; step *= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

template <int Lanes = kLanes>
__device__ float lanes_max(float value) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value = fmaxf(value, __shfl_xor_sync(~0U, value, step));
  return value;
}

__device__ inline float* row_of(const Rows& rows, int index) {
  return rows.data + static_cast<size_t>(index) * rows.width;
}

__device__ inline uint32_t word(const uint4& words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

__device__ inline float second_of(Pair pair) { return first_of(pair >> 16); }

// Finite, even for a NaN.
__device__ inline float clamp_to_half(float value) { return fminf(fmaxf(value, -kMaxHalf), kMaxHalf); }

// An integer that is ordered as the floats are, and above 0. Not for a NaN.
__device__ inline uint32_t ordered_bits(float value) {
  const uint32_t bits = __float_as_uint(value);
  return value < 0 ? ~bits : bits | 1U << 31;
}

// The power of two that puts a row's largest magnitude between 2^14 and 2^15, when the row is divided by it.
struct HalfScale {
  float factor;
  float inverse = 0;
};

__device__ inline HalfScale half_scale_for(float peak) {
  const uint32_t exponent = max(__float_as_uint(peak) >> 23, 20U);
  return {__uint_as_float((exponent - 14) << 23), __uint_as_float((268 - exponent) << 23)};
}

// Neighbouring floats, of which only the first `count` are read. The rest are zeros.
struct EightFloats {
  float4 a{};
  float4 b{};

  __device__ EightFloats(const float* from, int count) {
    if (count >= 8 && reinterpret_cast<uintptr_t>(from) % sizeof(float4) == 0) {
      a = reinterpret_cast<const float4*>(from)[0];
      b = reinterpret_cast<const float4*>(from)[1];
    } else if (count > 0) {
      const auto at = [&](int i) { return i < count ? from[i] : 0; };
      a = {at(0), at(1), at(2), at(3)};
      b = {at(4), at(5), at(6), at(7)};
    }
  }
};

__device__ inline uint4 to_halves(float4 a, float4 b, float factor) {
  return {to_pair(a.x * factor, a.y * factor), to_pair(a.z * factor, a.w * factor),
          to_pair(b.x * factor, b.y * factor), to_pair(b.z * factor, b.w * factor)};
}

// Each output has one writer. The atomic is there because, unlike a load and a store, nothing waits for it.
__device__ inline void put(float* target, float value, Write write) {
  if (write == Write::kAdd) {
    atomicAdd(target, value);
  } else {
    *target = value;
  }
}

__device__ inline float soft_cap(float x, float cap) { return cap == 0 ? x : cap * tanhf(x / cap); }

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// GELU's approximation has this form because 1 + tanh(y) = 2 * sigmoid(2 * y).
__device__ inline float sigmoid_gate(Activation activation, float x) {
  const float z = activation == Activation::kSilu ? x : 1.5957691216F * (x + 0.044715F * x * x * x);
  return __fdividef(x, 1 + __expf(-z));
}

__device__ inline float activated(Activation activation, float x) {
  if (is_sigmoid_gate(activation)) return sigmoid_gate(activation, x);
  if (activation == Activation::kSigmoid) return sigmoid(x);
  if (activation == Activation::kRelu) return x < 0 ? 0 : x;
  return activation == Activation::kGelu ? x * 0.5F * erfcf(x * -0.70710678F) : tanhf(x);
}

// `Fragments` are [token / 8][chunk][quarter][lane], where lane 4 * (token % 8) + b holds a quarter (eight
// columns) of block b (32 columns) of a chunk: what that lane gives to two `mma`.
inline constexpr int kQuarters = 4;
inline constexpr int kGroupTokens = 8;
inline constexpr int kGroupFragments = kQuarters * kLanes;  // in one chunk

__device__ inline uint4* fragment_of(const Fragments& fragments, int token, int column) {
  const size_t chunk = static_cast<size_t>(token / kGroupTokens) * fragments.chunks + column / kChunkColumns;
  const int lane = token % kGroupTokens * 4 + column / 32 % 4;
  return fragments.data + chunk * kGroupFragments + column / 8 % kQuarters * kLanes + lane;
}

// For `start_mma`, a group's chunk is instead [half][token][pair ^ token][block], where a half is eight of
// the sixteen pairs of each block.
__device__ inline uint4* warpgroup_fragment_of(const Fragments& fragments, int token, int chunk, int pair) {
  const int row = token % kGroupTokens;
  return fragment_of(fragments, token - row, chunk * kChunkColumns) + (pair / 8 * kGroupTokens + row) * 8 +
         (pair % 8 ^ row);
}

}  // namespace turing::cuda
