#include "compute/cpu/recurrence.hpp"

#include <gmock/gmock.h>

#include "compute/cpu/instruction_sets.hpp"
#include "compute/recurrence_suite.hpp"
#include "compute/reference/reference_backend.hpp"

namespace turing::cpu {
namespace {

std::vector<float> run_with(int threads, const RecurrentLayer& layer) {
  Rig rig(make_reference_backend());
  Workers workers(threads, choose_kernels(""), kManyStreams);
  CpuRecurrence recurrence(workers);
  return run_recurrence(rig, recurrence, layer, mixed_steps());
}

TEST(Recurrence, HasTheSameBitsWhenThreadsShareAHead) {
  for (const RecurrentLayer& layer : kRecurrentLayers)
    EXPECT_TRUE(run_with(1, layer) == run_with(7, layer)) << layer.shape.key_width;
}

}  // namespace
}  // namespace turing::cpu
