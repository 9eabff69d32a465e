#include "compute/experts.hpp"
#include "compute/operation_suite.hpp"
#include "compute/rig.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using enum ElementType;

constexpr int kExperts = 12, kWidth = 96;
constexpr float kTwoEightBitInputs = 0.1F;

struct Case {
  Routing routing{.chosen = 3};
  Gating gating;
  std::array<ElementType, 3> types{kF32, kF32, kF32};
  int hidden = 72;
  bool bias = false;
  bool choice_bias = false;
  bool table = false;
  int rows = 21;
  bool outputs_only = false;
};

// What the experts add to zeros.
std::vector<float> mix(Rig& rig, Case given) {
  if (given.choice_bias) given.routing.choice_bias = rig.random_rows(1, kExperts, 9, 0.3F).data;
  if (given.table) {
    std::vector<float> table(50 * given.routing.chosen);
    for (size_t i = 0; i < table.size(); ++i) table[i] = static_cast<float>(i * 5 % kExperts);
    given.routing.table = rig.rows(table, given.routing.chosen).data;
  }
  const auto biases = [&](int size, uint32_t seed) {
    return given.bias ? rig.random_rows(kExperts, size, seed).data : nullptr;
  };
  const auto sources = [given](int expert) -> ExpertSources {
    return {random_matrix(given.types[0], given.hidden, kWidth, 3 * expert),
            random_matrix(given.types[1], given.hidden, kWidth, 3 * expert + 1),
            random_matrix(given.types[2], kWidth, given.hidden, 3 * expert + 2)};
  };
  const auto layer = rig->experts().load(
      {rig.random_norm(kWidth, 1, false), rig.random_linear(kF32, kExperts, kWidth, 2, given.bias),
       given.routing, given.gating, given.hidden, sources, biases(given.hidden, 3), biases(given.hidden, 4),
       biases(kWidth, 5)});
  const int count = given.outputs_only ? (given.rows + 2) / 3 : given.rows;
  const Rows x = rig.random_rows(count, kWidth, 6), sum = rig.rows(std::vector<float>(x.size()), kWidth);
  rig.step({{0, 0, given.rows}}, [&](const Batch& batch) { rig->experts().mix(sum, x, *layer, batch); });
  return rig.read(sum);
}

}  // namespace

TEST_P(Operations, MixByEveryRouting) {
  const Case cases[] = {
      {},
      {.routing = {.chosen = 1, .renormalises = false}, .rows = 1},
      {.routing = {.chosen = kExperts, .scale = 0.3F}, .rows = 2},
      {.routing = {.chosen = 4, .scoring = Scoring::kSigmoid, .scale = 2.5F, .groups = 4, .chosen_groups = 2},
       .choice_bias = true},
      {.routing = {.chosen = 2, .scoring = Scoring::kRootSoftplus}, .table = true, .outputs_only = true},
      {.gating = {.limit = 0.7F, .sharpness = 1.702F, .up_offset = 1}, .bias = true},
  };
  for (const Case& given : cases) {
    SCOPED_TRACE(&given - cases);
    expect_as_reference(5 * GetParam().float_tolerance, [&](Rig& rig) { return mix(rig, given); });
  }
}

TEST_P(Operations, MixQuantisedExperts) {
  const Case cases[] = {
      {.types = {kQ4_0, kQ4_0, kQ8_0}, .hidden = 64, .rows = 1},
      {.types = {kMXFP4, kF16, kQ4_1}, .hidden = 96},
      {.routing = {.chosen = 8}, .types = {kQ4_0, kQ4_0, kBF16}, .hidden = 32, .rows = 170},
  };
  for (const Case& given : cases) {
    SCOPED_TRACE(&given - cases);
    expect_as_reference(kTwoEightBitInputs, [&](Rig& rig) { return mix(rig, given); });
  }
}

TEST_P(Operations, GateASharedExpert) {
  for (const Gating gating : {Gating{}, Gating{.limit = 1.5F}}) {
    expect_as_reference(1e-5F, [&](Rig& rig) {
      const Rows gates = rig.random_rows(5, 77, 1, 3), ups = rig.random_rows(5, 77, 2, 3);
      const float* shares = gating.limit == 0 ? rig.random_rows(5, 1, 3, 2).data : nullptr;
      rig.step({{0, 0, 5}}, [&](const Batch&) { rig->experts().gate(gates, ups, gating, shares); });
      return rig.read(gates);
    });
  }
}

}  // namespace turing
