#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// A header alone, because the Python wheel uses it and links none of the engine.
namespace turing::cpu {

// Which copies of the kernels can run, beside the portable one.
struct Processor {
  bool avx512 = false;
  bool avxvnni = false;
  bool avx2 = false;
  bool neon = false;
};

inline Processor this_processor() {
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  // Clang 14's builtin has no name for this one.
  unsigned features = 0, unused = 0;
  const bool avxvnni =
      __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & bit_AVXVNNI);
  return {.avx512 = avx2 && avx512, .avxvnni = avx2 && avxvnni, .avx2 = avx2};
#elif defined(__aarch64__)
  return {.neon = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0};
#else
  return {};
#endif
}

}  // namespace turing::cpu
