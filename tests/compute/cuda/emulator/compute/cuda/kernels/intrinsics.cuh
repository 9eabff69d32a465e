#pragma once

#include <cuda_runtime.h>

#include "base/half.hpp"

// Takes the place of the kernels' own header of this name, which holds the PTX.
namespace turing::cuda {

using Pair = uint32_t;

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(emulator::shared_memory());
}

inline void start_next_kernel() {}
inline void await_inputs() {}
inline void prefetch(const void*) {}
inline void prefetch_range(const void*, uint32_t) {}
inline void start_copy(uint4* to, const uint4* from) { *to = *from; }
inline void end_copy_batch() {}
template <int Pending>
void await_copies() {}

template <class T>
T load_once(const T* from) {
  return *from;
}

inline uint32_t mask_and_set(uint32_t bits, uint32_t mask, uint32_t set) { return (bits & mask) | set; }

inline float power_of_two(float x) { return std::exp2(x); }
inline float first_of(Pair pair) { return to_float(static_cast<Half>(pair)); }

Pair to_pair(float first, float second);
Pair multiply_add_pairs(Pair a, Pair b, Pair c);
inline Pair subtract_pairs(Pair a, Pair b) { return multiply_add_pairs(b, 0xbc00bc00, a); }
inline Pair multiply_pairs(Pair a, Pair b) { return multiply_add_pairs(a, b, 0x80008000); }
uint32_t largest_of_lanes(uint32_t value);
Pair transposed(Pair pair);
void mma(float (&sums)[4], uint4 a, Pair b0, Pair b1);

void mma_bytes(int (*sums)[2], int sides, bool is_signed, const uint32_t* a, uint32_t b);

template <bool IsSigned, int Sides>
void mma_bytes(int (&sums)[Sides][2], const uint32_t (&a)[Sides], uint32_t b) {
  mma_bytes(sums, Sides, IsSigned, a, b);
}

inline bool has_warpgroups() { return emulator::capability == 90; }
void mma_from_shared(float (*sums)[4], int groups, uint4 a, const uint4* b);

template <int Groups>
void start_mma(float (&sums)[Groups][4], uint4 a, const uint4* b) {
  mma_from_shared(sums, Groups, a, b);
}

inline void pin(float&) {}
inline void pin(uint4&) {}
inline void begin_mma_batch() {}
inline void end_mma_batch() {}
template <int Pending>
void await_mmas() {}

}  // namespace turing::cuda
