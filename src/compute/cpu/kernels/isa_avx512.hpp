#pragma once

#define TURING_LANES 16
#include "compute/cpu/kernels/vector.hpp"

namespace turing::cpu {
namespace {

inline constexpr char kName[] = "avx512";
// Tokens in a tile: as many as have their sums in registers.
inline constexpr int kQuantisedTile = 6;
inline constexpr int kFloatTile = 8;

TURING_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }

TURING_INLINE F32 load(const Half* from) { return _mm512_cvtph_ps(load_as<__m256i>(from)); }
TURING_INLINE I32 load(const int8_t* from) {
  return bits_as<I32>(_mm512_cvtepi8_epi32(load_as<__m128i>(from)));
}
TURING_INLINE F32 load(const BFloat* from) {
  return bits_as<F32>(bits_as<U32>(_mm512_cvtepu16_epi32(load_as<__m256i>(from))) << 16);
}

TURING_INLINE void store(Half* to, F32 vector) {
  const __m256i halves = _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(to, &halves, sizeof halves);
}

// Each byte of `indices` is below 16.
TURING_INLINE U32 look_up(const uint8_t (&table)[16], U32 indices) {
  return bits_as<U32>(
      _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_as<__m128i>(table)), bits_as<__m512i>(indices)));
}

TURING_INLINE I32 add_byte_products(I32 sum, U32 weights, U32 inputs) {
  return bits_as<I32>(
      _mm512_dpbusd_epi32(bits_as<__m512i>(sum), bits_as<__m512i>(weights), bits_as<__m512i>(inputs)));
}

}  // namespace
}  // namespace turing::cpu

#include "compute/cpu/kernels/vnni_dot.hpp"
