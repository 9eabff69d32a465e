#pragma once

#include "compute/cuda/kernels/common.cuh"
#include "compute/experts.hpp"

namespace turing::cuda {

// `activate` is `activated`, or `sigmoid_gate` where that is known to do.
template <auto activate>
__device__ float gated(const Gating& gating, float gate, float up) {
  if (gating.limit > 0) {
    // Comparisons, which let a NaN through.
    gate = gate > gating.limit ? gating.limit : gate;
    up = fabsf(up) > gating.limit ? copysignf(gating.limit, up) : up;
  }
  return activate(gating.activation, gate * gating.sharpness) *
         __fdividef(up + gating.up_offset, gating.sharpness);
}

}  // namespace turing::cuda
