#pragma once

#include <cstddef>
#include <type_traits>

#include "compute/cpu/kernels/isa.hpp"

namespace turing::cpu {
namespace {

// Every tile is two vectors wide, so each broadcast input is used twice.
inline constexpr int kTileWidth = 2 * kLanes;

// sums[r] += a[r, k] * b[k, :kTileWidth], for k ascending from 0 to depth. As many elements are prefetched
// at the same pace, straight on from `fetched`.
template <int Count, class Element, class Fetched = std::nullptr_t>
TURING_INLINE void add_float_products(F32 (&sums)[Count][2], const float* a, size_t a_stride,
                                      const Element* b, size_t b_stride, int depth,
                                      Fetched fetched = nullptr) {
#pragma GCC unroll 2
  for (int k = 0; k < depth; ++k, b += b_stride) {
    if constexpr (std::is_pointer_v<Fetched>) __builtin_prefetch(fetched + k * kTileWidth);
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
