#pragma once

// The build picks one instruction set for each copy of the kernels. Tests supply the intrinsics of
// one that the processor lacks through TURING_INTRINSICS.
#if defined(TURING_INTRINSICS)
#include TURING_INTRINSICS
#elif defined(TURING_ISA_avx512) || defined(TURING_ISA_avxvnni) || defined(TURING_ISA_avx2)
#include <immintrin.h>
#elif defined(TURING_ISA_neon)
#include <arm_neon.h>
#endif

#if defined(TURING_ISA_avx512)
#include "compute/cpu/kernels/isa_avx512.hpp"
#elif defined(TURING_ISA_avxvnni) || defined(TURING_ISA_avx2)
#include "compute/cpu/kernels/isa_avx2.hpp"
#elif defined(TURING_ISA_neon)
#include "compute/cpu/kernels/isa_neon.hpp"
#else
#include "compute/cpu/kernels/isa_portable.hpp"
#endif
