#include "compute/cpu/cpu_backend.hpp"

#include "compute/compaction_suite.hpp"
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
#if defined(__x86_64__)
  add("emulated_", &cpu::emulated_avx512_kernels, 1);
  add("emulated_", &cpu::emulated_avx2_kernels, 1);
#endif
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Operations, testing::ValuesIn(every_instruction_set()),
                         testing::PrintToStringParamName());

TEST(Threads, ChangeNoBitOfAttentionToCompactPages) {
  const auto with = [](int threads) {
    Rig rig(make_cpu_backend(threads, *cpu::runnable_kernels().front(), cpu::kManyStreams));
    return attend_to_compact_pages(rig);
  };
  EXPECT_EQ(with(3), with(1));
}

TEST(InstructionSets, AreChosenByName) {
  EXPECT_STREQ(cpu::choose_kernels("portable").name, "portable");
  EXPECT_EQ(&cpu::choose_kernels(""), cpu::runnable_kernels().front());
  EXPECT_FAILS(cpu::choose_kernels("sse9"), "\"sse9\", but this processor runs only");
}

// `make test-arm` says what each emulated processor has, so that a wrong choice cannot pass unseen.
TEST(InstructionSets, TheFastestIsTheDefault) {
  const char* expected = std::getenv("TURING_EXPECTED_ISA");
  if (expected == nullptr) GTEST_SKIP() << "TURING_EXPECTED_ISA is not set";
  EXPECT_STREQ(cpu::choose_kernels("").name, expected);
}

}  // namespace
}  // namespace turing
