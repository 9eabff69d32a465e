#include "compute/cpu/instruction_sets.hpp"

#include <cstdlib>
#include <string>

#include "base/error.hpp"
#include "compute/cpu/processor.hpp"

namespace turing::cpu {

extern const Kernels avx512_kernels, avxvnni_kernels, avx2_kernels, neon_kernels, portable_kernels;

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> sets;
  [[maybe_unused]] const Processor runs = this_processor();
#if defined(__x86_64__)
  if (runs.avx512) sets.push_back(&avx512_kernels);
  if (runs.avxvnni) sets.push_back(&avxvnni_kernels);
  if (runs.avx2) sets.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  if (runs.neon) sets.push_back(&neon_kernels);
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

const Kernels& default_kernels() {
  const char* name = std::getenv("TURING_ISA");
  return choose_kernels(name != nullptr ? name : "");
}

// Zen 5 decodes about 5% faster with two. AVX-512 tells it, and Zen 4, from older AMD processors.
int choose_streams() {
#if defined(__x86_64__)
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f")) return kFewStreams;
#endif
  return kManyStreams;
}

}  // namespace turing::cpu
