#pragma once

#include <cmath>

#include "compute/cuda/kernels/intrinsics.cuh"
#include "stem/cuda/intrinsics.cuh"

// The two forms in which tensor cores take a layer's numbers. A step of a product covers 64 bytes of each
// patch and of each output's weights, and each of four neighbouring lanes holds 16 of them.
namespace turing::stem {

inline constexpr int kLanes = 32;
inline constexpr int kStepVectors = 4;
inline constexpr int kTileOutputs = 16;
inline constexpr int kGroupPatches = 8;

// A lane's share of a tile's weights for one step, as two left operands of `mma`.
struct Fragment {
  uint4 first, second;
};

// Values are multiplied by `factor` to be encoded, and sums of their codes by `unit`.
struct Scale {
  float factor, unit;
};

// A float is the sum of two 16-bit floats. Three products of those keep 22 of its 24 bits.
struct Floats {
  using Sum = float;
  using Quad = uint4;  // four values: the high parts, then the low ones
  static constexpr int kStepInputs = 16;

  // The power of two that brings `peak` between 2^14 and 2^15.
  __device__ static Scale scale_for(float peak) {
    const uint32_t exponent = max(__float_as_uint(peak) >> 23, 15U);
    return {__uint_as_float((268 - exponent) << 23), __uint_as_float((exponent - 14) << 23)};
  }

  __device__ static Quad encode(const float (&values)[4], float factor) {
    cuda::Pair high[2], low[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float a = values[2 * i] * factor, b = values[2 * i + 1] * factor;
      high[i] = cuda::to_pair(a, b);
      low[i] = cuda::to_pair(a - cuda::first_of(high[i]), b - cuda::first_of(high[i] >> 16));
    }
    return {high[0], high[1], low[0], low[1]};
  }

  __device__ static void multiply(Sum (&sums)[4], const Fragment& weights, uint4 inputs) {
    cuda::mma(sums, weights.second, inputs.x, inputs.y);
    cuda::mma(sums, weights.first, inputs.z, inputs.w);
    cuda::mma(sums, weights.first, inputs.x, inputs.y);
  }
};

// The codes are exactly those of the CPU.
struct Bytes {
  using Sum = int;
  using Quad = uint32_t;
  static constexpr int kStepInputs = 64;

  __device__ static Scale scale_for(float peak) {
    const float step = fmaxf(peak, 1e-20F) / 127;
    return {1 / step, step};
  }

  __device__ static Quad encode(const float (&values)[4], float factor) {
    constexpr float kRounder = 0x1.8p23F;  // leaves a whole number in the low bits of a sum
    uint32_t words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      words[i] = __float_as_uint(fmaxf(fminf(values[i] * factor, 127.0F), -128.0F) + kRounder);
    return __byte_perm(__byte_perm(words[0], words[1], 0x40), __byte_perm(words[2], words[3], 0x40), 0x5410);
  }

  __device__ static void multiply(Sum (&sums)[4], const Fragment& weights, uint4 inputs) {
    byte_mma(sums, weights.first, inputs.x, inputs.y);
    byte_mma(sums, weights.second, inputs.z, inputs.w);
  }
};

template <class Format>
inline constexpr bool kIsBytes = sizeof(typename Format::Quad) == 4;

__device__ inline float peak_of(const float (&values)[4], float peak) {
  return fmaxf(fmaxf(fmaxf(fabsf(values[0]), fabsf(values[1])), fmaxf(fabsf(values[2]), fabsf(values[3]))),
               peak);
}

__device__ inline int warp_index() { return threadIdx.x / kLanes; }
__device__ inline int lane_index() { return threadIdx.x % kLanes; }

// A lane's sums[i] belong to row `own_row() + i / 2 * 8` of a tile, and to patch `own_patch(group, i % 2)`.
__device__ inline int own_row() { return lane_index() / 4; }
__device__ inline int own_patch(int group, int which) {
  return group * kGroupPatches + which * 4 + threadIdx.x % 4;
}

// A strip's inputs to a layer, as [steps, Patches, kStepVectors]. Two patches that are used together are
// neighbours or four apart, so every other four swap in pairs, and either two lie in different banks.
template <int Patches>
struct Inputs {
  static constexpr int kStep = Patches * kStepVectors;
  static constexpr int kGroup = kGroupPatches * kStepVectors;

  __device__ uint4* at(unsigned patch, unsigned vector) const {
    return data + vector / kStepVectors * kStep + (patch ^ (patch / 4 % 2)) * kStepVectors +
           vector % kStepVectors;
  }

  // The values from 4 * `index` on.
  template <class Quad>
  __device__ Quad& quad(int patch, unsigned index) const {
    constexpr unsigned kEach = sizeof(uint4) / sizeof(Quad);
    return reinterpret_cast<Quad*>(at(patch, index / kEach))[index % kEach];
  }

  // What this lane gives to `multiply` for the first group, in the first step.
  __device__ const uint4* own() const { return at(threadIdx.x / 8 % 4 | (threadIdx.x & 4), threadIdx.x % 4); }

  uint4* data;
};

}  // namespace turing::stem
