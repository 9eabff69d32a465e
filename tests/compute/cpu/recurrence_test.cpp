#include "compute/cpu/recurrence.hpp"

#include <gmock/gmock.h>

#include "compute/cpu/instruction_sets.hpp"
#include "compute/recurrence_suite.hpp"
#include "compute/reference/reference_backend.hpp"

namespace turing::cpu {

extern const RecurrenceKernels recurrence_emulated_avx512_kernels;

namespace {

std::vector<float> run_with(const RecurrenceKernels& kernels, int threads, const RecurrentLayer& layer) {
  Rig rig(make_reference_backend());
  Workers workers(threads, choose_kernels(""), kManyStreams);
  CpuRecurrence recurrence(workers, kernels);
  return run_recurrence(rig, recurrence, layer, mixed_steps());
}

TEST(Recurrence, HasTheSameBitsWhenThreadsShareAHead) {
  const RecurrenceKernels& kernels = recurrence_kernels_beside(choose_kernels(""));
  for (const RecurrentLayer& layer : kRecurrentLayers)
    EXPECT_TRUE(run_with(kernels, 1, layer) == run_with(kernels, 7, layer)) << layer.shape.key_width;
}

#if defined(__x86_64__)
TEST(Recurrence, AgreesInVectorsOfSixteen) {
  for (const RecurrentLayer& layer : kRecurrentLayers) {
    Rig rig(make_reference_backend());
    EXPECT_THAT(run_with(recurrence_emulated_avx512_kernels, 2, layer),
                testing::Pointwise(testing::FloatNear(1e-4F),
                                   run_recurrence(rig, rig->recurrence(), layer, mixed_steps())));
  }
}
#endif

}  // namespace
}  // namespace turing::cpu
