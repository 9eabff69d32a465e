#include "fit/transfer/regression.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "fit/transfer/cholesky.hpp"
#include "fit/transfer/map_fit.hpp"

namespace turing::transfer {
namespace {

using testing::FloatNear;
using testing::Pointwise;

class TransferFit : public testing::Test {
 protected:
  Array noise(int count, int width, float deviation = 1) {
    Array array(count, width);
    for (float& value : array.values()) value = std::normal_distribution<float>(0, deviation)(random_);
    return array;
  }

  Array product(Factor left, Factor right, int count, int width) {
    Array output(count, width);
    algebra_.multiply(output, left, right);
    return output;
  }

  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): repeatable
  Algebra algebra_{2};
};

Array beside(const Array& left, const Array& right) {
  Array both(left.count(), left.width() + right.width());
  for (int row = 0; row < both.count(); ++row)
    std::ranges::copy(right[row], std::ranges::copy(left[row], both[row].begin()).out);
  return both;
}

Observed observed(const Array& rows) {
  Observed result{.mean = std::vector<float>(rows.width()), .scale = std::vector<float>(rows.width(), 1)};
  result.append(rows.values());
  return result;
}

TEST_F(TransferFit, SolvesASystemOfSeveralBlocks) {
  constexpr int kUnknowns = 420, kSides = 5;
  const Array samples = noise(2 * kUnknowns, kUnknowns), solution = noise(kUnknowns, kSides);
  const Array moments = product(transposed(samples), samples, kUnknowns, kUnknowns);
  Array system = beside(moments, product(moments, solution, kUnknowns, kSides));
  for (int row = 0; row < kUnknowns; ++row) std::fill_n(system[row].begin(), row, 1e6F);

  eliminate(system, algebra_);
  substitute(View(system).columns(kUnknowns, system.width()), system, algebra_);

  for (int row = 0; row < kUnknowns; ++row)
    ASSERT_THAT(system[row].last(kSides), Pointwise(FloatNear(1e-3F), solution[row])) << row;
}

TEST_F(TransferFit, ARowThatOthersExplainBecomesZero) {
  Array rows = noise(3, 40);
  std::ranges::copy(rows[0], rows[1].begin());

  const Array basis = orthonormalised(rows, algebra_);

  EXPECT_THAT(product(basis, transposed(basis), 3, 3).values(),
              Pointwise(FloatNear(1e-5F), std::vector<float>{1, 0, 0, 0, 0, 0, 0, 0, 1}));
}

TEST_F(TransferFit, ASampleOfFeaturesRunsAcrossParts) {
  Observed parts[] = {observed(noise(2, 4)), observed(noise(2, 4))};
  parts[1].mean[2] = 5;
  parts[1].scale[2] = 7;
  Array whole(2, 8), sampled(2, 3);
  parts[0].read(View(whole).columns(0, 4), 0, 1);
  parts[1].read(View(whole).columns(4, 8), 0, 1);

  sample_features(Parts{&parts[0], &parts[1]}, 3).read(sampled, 0, 1);

  for (int row = 0; row < 2; ++row)
    EXPECT_THAT(sampled[row], testing::ElementsAre(whole[row][0], whole[row][3], whole[row][6]));
}

TEST_F(TransferFit, RecoversALowRankMapAndTellsWhichInputsItNeeds) {
  constexpr int kTokens = 1500, kPart = 24, kOutputs = 30, kRank = 6;
  const Array first = noise(kTokens, kPart), second = noise(kTokens, kPart);
  const Array map = product(noise(kOutputs, kRank), noise(kRank, 2 * kPart, 0.1F), kOutputs, 2 * kPart);
  const Observed inputs[] = {observed(first), observed(second), observed(noise(kTokens, kPart))},
                 outputs = observed(product(beside(first, second), transposed(map), kTokens, kOutputs));
  const Regression regression({&inputs[0], &inputs[1], &inputs[2]}, outputs, {1200, 300}, algebra_);

  // A ridge of 1 halves each coefficient, where features have variance 1.
  const double energy = dot(map.values(), map.values());
  EXPECT_NEAR(regression.errors(1)[1] / energy, 0.25, 0.05);
  const std::vector<double> errors = regression.errors(1e-5F);
  EXPECT_NEAR(errors[0] / energy, 0.5, 0.2);
  EXPECT_LT(errors[1] / energy, 1e-5);

  const auto [encoder, decoder] = regression.solve(2, {&outputs}, 1e-5F, kRank);
  EXPECT_THAT(product(decoder, encoder, kOutputs, 2 * kPart).values(),
              Pointwise(FloatNear(1e-3F), map.values()));
}

TEST(TransferDepth, ACostlySourceIsCutByAtMostAFifth) {
  const auto read_of_30 = [](int64_t target_weights) {
    ModelInfo source{}, target{};
    source.layers = 30;
    source.prefill_weights = 100;
    target.prefill_weights = target_weights;
    return readable_layers(source, target);
  };

  EXPECT_EQ(read_of_30(500), 30);
  EXPECT_EQ(read_of_30(300), 26);
  EXPECT_EQ(read_of_30(100), 24);
}

}  // namespace
}  // namespace turing::transfer
