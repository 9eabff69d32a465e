#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#include <simde/x86/avx2.h>
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/maddubs.h>
#include <simde/x86/avx512/shuffle.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

// SIMDe 0.7 has these conversions only at half the width.
namespace turing::emulated {

template <class Whole, class Part>
static Whole join(Part low, Part high) {
  const Part parts[] = {low, high};
  return __builtin_bit_cast(Whole, parts);
}

}  // namespace turing::emulated

#define TURING_ON_HALVES(Whole, convert, v)                                   \
  turing::emulated::join<Whole>(convert(simde_mm256_extracti128_si256(v, 0)), \
                                convert(simde_mm256_extracti128_si256(v, 1)))

#define _mm512_cvtph_ps(v) TURING_ON_HALVES(simde__m512, simde_mm256_cvtph_ps, v)
#define _mm512_cvtepu16_epi32(v) TURING_ON_HALVES(simde__m512i, simde_mm256_cvtepu16_epi32, v)
#define _mm512_cvtepi8_epi32(v)                                      \
  turing::emulated::join<simde__m512i>(simde_mm256_cvtepi8_epi32(v), \
                                       simde_mm256_cvtepi8_epi32(simde_mm_srli_si128(v, 8)))
#define _mm512_cvtps_ph(v, mode)                                                         \
  turing::emulated::join<simde__m256i>(                                                  \
      simde_mm256_cvtps_ph(__builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7), mode), \
      simde_mm256_cvtps_ph(__builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15), mode))
