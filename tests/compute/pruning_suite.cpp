#include <cmath>

#include "compute/operation_suite.hpp"
#include "compute/pruning.hpp"
#include "compute/rig.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using Floats = std::vector<float>;
using enum ElementType;

struct Branch {
  ElementType gate, up, down;
  int width = 160;  // neither is a whole tile, and the channels end within a segment
  int hidden = 544;
  bool biased = false;
  float poison = 0;  // added to the first input of row 0
};

// The outputs of every row, of which only `rows` are computed. Rounding may take a hidden channel across a
// cutoff, so unless it `cuts_by_size`, each channel is kept always or never.
Floats run_pruned(Rig& rig, const Branch& branch, int count, const std::vector<int32_t>& rows,
                  bool cuts_by_size) {
  const int width = branch.width, hidden = branch.hidden;
  const auto weights = rig->pruning().load({random_matrix(branch.gate, hidden, width, 1),
                                            random_matrix(branch.up, hidden, width, 2),
                                            random_matrix(branch.down, width, hidden, 3)});
  // The first slices keep all and nothing, and the rest any number.
  const auto cutoffs = [&](int size, float most, bool by_size) {
    Floats values = random_floats(size, size, most);
    for (int i = 0; i < size; ++i)
      values[i] = i < 32          ? 0
                  : i < 64        ? INFINITY
                  : by_size       ? std::abs(values[i])
                  : values[i] > 0 ? INFINITY
                                  : 0;
    return rig.rows(values, size).data;
  };
  const auto bias = [&](int size, int seed) {
    return branch.biased ? rig.random_rows(1, size, seed).data : nullptr;
  };
  Floats x = random_floats(static_cast<size_t>(count) * width, 4);
  x[0] += branch.poison;
  PrunedArgs args{rig.rows(Floats(x.size(), 0.5F), width),
                  {rig.rows(x, width), rig.random_norm(width, 5, false), rig.rows(x, width)},
                  {},
                  *weights,
                  bias(hidden, 6),
                  bias(hidden, 7),
                  bias(width, 8),
                  branch.biased ? Activation::kGeluTanh : Activation::kSilu,
                  cutoffs(width, 0.7F, true),
                  cutoffs(hidden, 0.05F, cuts_by_size),
                  rig.random_rows(count, hidden, 9)};
  rig->reserve(Rig::kLimits);
  const std::vector<int32_t> zeros(count);
  rig->step({.tokens = zeros, .pruned_rows = rows, .is_routine = false}, [&](const Batch& batch) {
    args.rows = batch.pruned_rows;
    rig->pruning().feed_forward(args);
  });
  return rig.read(args.output);
}

TEST_P(Operations, PrunedProductsKeepEveryTypesNumbers) {
  const Branch branches[] = {{kQ4_0, kQ4_0, kQ4_0},
                             {.gate = kQ4_1, .up = kQ4_0, .down = kQ4_1, .biased = true},
                             {kQ4_K, kQ4_K, kQ6_K, 256, 512}};
  for (const Branch& branch : branches)
    expect_as_reference(0.04F, [&](Rig& rig) { return run_pruned(rig, branch, 2, {0, 1}, false); });
}

TEST_P(Operations, PrunedProductsCutTheListedRowsBySize) {
  const Branch branch{.gate = kQ8_0, .up = kBF16, .down = kQ8_0, .biased = true};
  expect_as_reference(1e-4F, [&](Rig& rig) { return run_pruned(rig, branch, 4, {1, 3}, true); });
}

TEST_P(Operations, APrunedRowIsTheSameInAnyCompany) {
  const Branch branch{kQ4_0, kQ4_0, kQ8_0, 96, 288};
  std::vector<int32_t> all;
  while (all.size() < 18) all.push_back(static_cast<int32_t>(all.size()));
  const auto last_row = [&](const std::vector<int32_t>& rows) {
    const Floats outputs = run([&](Rig& rig) { return run_pruned(rig, branch, 18, rows, true); });
    return Floats(outputs.end() - branch.width, outputs.end());
  };
  EXPECT_EQ(last_row(all), last_row({17}));
}

TEST_P(Operations, PruningHidesNoNan) {
  const Branch branch{.gate = kQ4_0, .up = kQ4_0, .down = kQ4_0, .width = 96, .hidden = 96, .poison = NAN};
  const Floats outputs = run([&](Rig& rig) { return run_pruned(rig, branch, 2, {0, 1}, true); });
  for (int i = 0; i < 2 * branch.width; ++i) EXPECT_EQ(std::isnan(outputs[i]), i < branch.width) << i;
}

}  // namespace
}  // namespace turing
