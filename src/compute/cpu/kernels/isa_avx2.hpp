#pragma once

#define TURING_LANES 8
#include "compute/cpu/kernels/vector.hpp"

// AVX2, alone or with AVX-VNNI's one instruction for products of bytes.
namespace turing::cpu {
namespace {

inline constexpr int kFloatTile = 6;

TURING_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

TURING_INLINE F32 load(const Half* from) { return _mm256_cvtph_ps(load_as<__m128i>(from)); }
TURING_INLINE I32 load(const int8_t* from) {
  return bits_as<I32>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load_as<int64_t>(from))));
}
TURING_INLINE F32 load(const BFloat* from) {
  return bits_as<F32>(bits_as<U32>(_mm256_cvtepu16_epi32(load_as<__m128i>(from))) << 16);
}

TURING_INLINE void store(Half* to, F32 vector) {
  const __m128i halves = _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(to, &halves, sizeof halves);
}

TURING_INLINE U32 look_up(const uint8_t (&table)[16], U32 indices) {
  return bits_as<U32>(
      _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_as<__m128i>(table)), bits_as<__m256i>(indices)));
}

#if defined(TURING_ISA_avxvnni)
inline constexpr char kName[] = "avxvnni";
inline constexpr int kQuantisedTile = 4;

TURING_INLINE I32 add_byte_products(I32 sum, U32 weights, U32 inputs) {
  return bits_as<I32>(
      _mm256_dpbusd_avx_epi32(bits_as<__m256i>(sum), bits_as<__m256i>(weights), bits_as<__m256i>(inputs)));
}
#else
inline constexpr char kName[] = "avx2";
inline constexpr int kQuantisedTile = 4;

TURING_INLINE I16 unsigned_pairs(U32 weights, U32 inputs) {
  return bits_as<I16>(_mm256_maddubs_epi16(bits_as<__m256i>(weights), bits_as<__m256i>(inputs)));
}

// The weights' signs move to the inputs, which are never -128.
TURING_INLINE I16 signed_pairs(U32 weights, U32 inputs) {
  const auto w = bits_as<__m256i>(weights);
  return bits_as<I16>(
      _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(bits_as<__m256i>(inputs), w)));
}

TURING_INLINE I32 widen_pairs(I16 pairs) {
  return bits_as<I32>(_mm256_madd_epi16(bits_as<__m256i>(pairs), _mm256_set1_epi16(1)));
}
#endif

}  // namespace
}  // namespace turing::cpu

#if defined(TURING_ISA_avxvnni)
#include "compute/cpu/kernels/vnni_dot.hpp"
#else
#include "compute/cpu/kernels/pairwise_dot.hpp"
#endif
