#pragma once

#include <cstddef>

#include "compute/cpu/kernels/isa.hpp"

namespace turing::cpu {
namespace {

// Every tile is two vectors wide, so each broadcast input is used twice.
inline constexpr int kTileWidth = 2 * kLanes;

// sums[r] += a[r, k] * b[k, :kTileWidth], for k ascending from 0 to depth. A `fetched` array of
// b's shape is prefetched at the same pace.
template <int Count, class Element>
TURING_INLINE void add_float_products(F32 (&sums)[Count][2], const float* a, size_t a_stride,
                                      const Element* b, size_t b_stride, int depth,
                                      const Element* fetched = nullptr) {
#pragma GCC unroll 2
  for (int k = 0; k < depth; ++k, b += b_stride) {
    if (fetched != nullptr) __builtin_prefetch(fetched + k * b_stride, 0, 2);
    const F32 low = load(b), high = load(b + kLanes);
    TURING_UNROLL
    for (int r = 0; r < Count; ++r) {
      const F32 factor = broadcast(a[r * a_stride + k]);
      sums[r][0] = multiply_add(factor, low, sums[r][0]);
      sums[r][1] = multiply_add(factor, high, sums[r][1]);
    }
  }
}

}  // namespace
}  // namespace turing::cpu
