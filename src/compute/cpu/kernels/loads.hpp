#pragma once

#include <cstddef>

#include "compute/cpu/kernels/isa.hpp"

// The machine's ceilings: loops that do nothing but read, or nothing but multiply.
namespace turing::cpu {
namespace {

// The compiler must believe that `value` is read, and may have changed.
template <class Vector>
TURING_INLINE void launder(Vector& value) {
#if defined(__AVX2__) || (defined(__SSE2__) && TURING_LANES == 4)
  asm volatile("" : "+v"(value));
#elif defined(__aarch64__) && TURING_LANES == 4
  asm volatile("" : "+w"(value));
#else
  asm volatile("" : "+m"(value));
#endif
}

inline void read_memory(const std::byte* data, size_t bytes, int streams) {
  const size_t span = bytes / streams / 64 * 64;
  U32 sum{};
  for (size_t i = 0; i < span; i += 64) {
    for (int s = 0; s < streams; ++s) {
      __builtin_prefetch(data + s * span + i + 4096, 0, 2);
      sum += load_as<U32>(data + s * span + i);
    }
  }
  launder(sum);
}

inline constexpr int kChains = 12;  // independent sums, enough to hide the latency

// With 4-bit weights, the fastest case.
inline double spin_int8(int rounds) {
  ByteDot<4> dots[kChains];
  U32 bytes{};
  TURING_UNROLL
  for (auto& dot : dots) dot.start(0);
  for (int round = 0; round < rounds; ++round) {
    TURING_UNROLL
    for (auto& dot : dots) {
      launder(bytes);
      dot.add(bytes, bytes, 0);
    }
  }
  TURING_UNROLL
  for (auto& dot : dots) {
    dot.add(bytes, bytes, 7);
    I32 sum = dot.finish(0);
    launder(sum);
  }
  return 8.0 * kLanes * kChains * rounds;
}

inline double spin_float(int rounds) {
  F32 sums[kChains] = {};
  F32 factor{};
  for (int round = 0; round < rounds; ++round) {
    TURING_UNROLL
    for (F32& sum : sums) {
      launder(factor);
      sum = multiply_add(factor, factor, sum);
    }
  }
  TURING_UNROLL
  for (F32& sum : sums) launder(sum);
  return 2.0 * kLanes * kChains * rounds;
}

}  // namespace
}  // namespace turing::cpu
