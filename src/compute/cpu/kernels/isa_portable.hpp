#pragma once

#define TURING_LANES 4
#include "compute/cpu/kernels/vector.hpp"

// The compiler's own vectors, with no intrinsics.
namespace turing::cpu {
namespace {

inline constexpr char kName[] = "portable";
inline constexpr int kQuantisedTile = 4;
inline constexpr int kFloatTile = 4;

using U16 = uint16_t __attribute__((vector_size(4 * kLanes)));

TURING_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return a * b + c; }

TURING_INLINE U32 load_words(const void* from) {
  using Narrow = uint16_t __attribute__((vector_size(2 * kLanes)));
  return __builtin_convertvector(load_as<Narrow>(from), U32);
}

TURING_INLINE F32 load(const Half* from) {
  const U32 bits = load_words(from);
  const U32 moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return (bits & 0x7c00) == 0x7c00 ? bits_as<F32>(moved | 0x7f800000) : bits_as<F32>(moved) * 0x1p112F;
}
TURING_INLINE I32 load(const int8_t* from) { return I32{from[0], from[1], from[2], from[3]}; }
TURING_INLINE F32 load(const BFloat* from) { return bits_as<F32>(load_words(from) << 16); }

TURING_INLINE void store(Half* to, F32 vector) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = to_half(vector[lane]);
}

// Sixteen loads, which are too many to copy into every caller.
inline __attribute__((noinline)) U32 look_up(const uint8_t (&table)[16], U32 indices) {
  U32 found{};
  TURING_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    const U32 at = indices >> shift & 15;
    found |= U32{table[at[0]], table[at[1]], table[at[2]], table[at[3]]} << shift;
  }
  return found;
}

TURING_INLINE I16 even_bytes(U32 bytes) { return bits_as<I16>(bits_as<U16>(bytes) << 8) >> 8; }
TURING_INLINE I16 odd_bytes(U32 bytes) { return bits_as<I16>(bytes) >> 8; }

TURING_INLINE I16 signed_pairs(U32 weights, U32 inputs) {
  return even_bytes(weights) * even_bytes(inputs) + odd_bytes(weights) * odd_bytes(inputs);
}

// Only codes below 128 come here.
TURING_INLINE I16 unsigned_pairs(U32 weights, U32 inputs) { return signed_pairs(weights, inputs); }

TURING_INLINE I32 widen_pairs(I16 pairs) {
  return (bits_as<I32>(bits_as<U32>(pairs) << 16) >> 16) + (bits_as<I32>(pairs) >> 16);
}

}  // namespace
}  // namespace turing::cpu

#include "compute/cpu/kernels/pairwise_dot.hpp"
