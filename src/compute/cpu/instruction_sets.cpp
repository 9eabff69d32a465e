#include "compute/cpu/instruction_sets.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <string>

#include "base/error.hpp"
#include "base/platform.hpp"

namespace turing::cpu {

extern const Kernels avx512_kernels, avxvnni_kernels, avx2_kernels, neon_kernels, portable_kernels;

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> sets;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA has F16C too.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  // Clang 14's builtin has no name for this one.
  unsigned features = 0, unused = 0;
  const bool avxvnni =
      __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && (features & bit_AVXVNNI);
  if (avx2 && avx512) sets.push_back(&avx512_kernels);
  if (avx2 && avxvnni) sets.push_back(&avxvnni_kernels);
  if (avx2) sets.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  if (has_arm_dot_products()) sets.push_back(&neon_kernels);
#endif
  sets.push_back(&portable_kernels);
  return sets;
}

const Kernels& choose_kernels(std::string_view name) {
  std::string names;
  for (const Kernels* kernels : runnable_kernels()) {
    if (name.empty() || name == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  fail("TURING_ISA is \"{}\", but this processor runs only {}", name, names);
}

// Zen 5 decodes about 5% faster with two. AVX-512 tells it, and Zen 4, from older AMD processors.
int choose_streams() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f")) return kFewStreams;
#endif
  return kManyStreams;
}

}  // namespace turing::cpu
