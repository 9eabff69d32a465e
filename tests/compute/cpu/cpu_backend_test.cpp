#include "compute/cpu/cpu_backend.hpp"

#include "compute/cpu/instruction_sets.hpp"
#include "compute/operation_suite.hpp"
#include "support/errors.hpp"

namespace turing {
namespace cpu {
extern const Kernels emulated_avx512_kernels, emulated_avx2_kernels;
}

namespace {

std::vector<BackendCase> every_instruction_set() {
  std::vector<BackendCase> cases;
  const auto add = [&](const std::string& prefix, const cpu::Kernels* kernels, int threads,
                       int streams = cpu::kManyStreams) {
    cases.push_back({prefix + kernels->name, [=] { return make_cpu_backend(threads, *kernels, streams); }});
  };
  for (const cpu::Kernels* kernels : cpu::runnable_kernels()) {
    add("", kernels, 2);
    add("two_streams_", kernels, 2, cpu::kFewStreams);
  }
  add("emulated_", &cpu::emulated_avx512_kernels, 1);
  add("emulated_", &cpu::emulated_avx2_kernels, 1);
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Operations, testing::ValuesIn(every_instruction_set()),
                         testing::PrintToStringParamName());

TEST(InstructionSets, AreChosenByName) {
  EXPECT_STREQ(cpu::choose_kernels("portable").name, "portable");
  EXPECT_EQ(&cpu::choose_kernels(""), cpu::runnable_kernels().front());
  EXPECT_FAILS(cpu::choose_kernels("sse9"), "\"sse9\", but this processor runs only");
}

}  // namespace
}  // namespace turing
