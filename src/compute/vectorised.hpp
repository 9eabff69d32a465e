#pragma once

// Compiles a function for AVX2 too. Neither copy fuses multiplications, so both give the same bits.
//
// Clones are chosen before the thread sanitizer has started, which it does not survive. Clang refuses to
// pass a clone's vectors even to inlined functions.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define TURING_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define TURING_VECTORISED
#endif
