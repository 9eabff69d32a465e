#include "stem/stem.hpp"

#include <gtest/gtest.h>

#include "random_case.hpp"

// tests/lumenbridge holds the kernels against PyTorch. This runs where Python cannot: under QEMU, and under
// the sanitizers, for which every array has exactly its size.
namespace turing::stem {
namespace {

void expect_definition(bool bytes) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const Case each(seed, bytes);
    const std::vector<double> expected = each.expected();
    double peak = 0;
    for (const double value : expected) peak = std::max(peak, std::abs(value));
    for (const Kernels* kernels : runnable_kernels()) {
      SCOPED_TRACE(testing::Message() << kernels->name << ", seed " << seed);
      std::vector<float> alone(expected.size(), NAN), shared(expected.size(), NAN);
      embed(alone.data(), each.images, each.stem, *kernels, {1, &in_turn});
      embed(shared.data(), each.images, each.stem, *kernels, {5, &in_turn});
      ASSERT_TRUE(alone == shared);
      for (size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(alone[i], expected[i], 1e-4 * peak) << i;
    }
  }
}

TEST(Stem, FloatsFollowTheDefinition) { expect_definition(false); }
TEST(Stem, BytesFollowTheDefinition) { expect_definition(true); }

}  // namespace
}  // namespace turing::stem
