#include <cmath>
#include <numeric>
#include <random>

#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/operation_suite.hpp"
#include "compute/sampling/logits.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Choices = std::vector<Chooser::Choice>;

class Draws : public Operations {
 protected:
  static bool is_emulated() { return GetParam().name != "gpu"; }

  static void choose_on_device(const std::vector<float>& logits, int width, Choices& choices) {
    const auto backend = GetParam().make();
    const auto buffer = backend->allocate(logits.size());
    backend->reserve({1, 1, 1, 1});
    backend->upload(buffer->data(), logits);
    backend->chooser()->choose({buffer->data(), static_cast<int>(logits.size()) / width, width}, choices);
  }

  static void expect_as_host(const std::vector<float>& logits, int width, Choices choices) {
    choose_on_device(logits, width, choices);
    Logits host;
    for (size_t index = 0; const auto& [row, draw, token] : choices) {
      host.assign(std::span(logits).subspan(row * width, width));
      ASSERT_EQ(token, choose(host, draw)) << "draw " << index << " of " << width << " tokens";
      ++index;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, Draws,
                         testing::Values(BackendCase{"emulated", [] { return cuda::make_gpu_backend(); }},
                                         BackendCase{"gpu", gpu_or_null}),
                         testing::PrintToStringParamName());

// On a GPU, the large vocabulary also takes several rounds of the workspace.
TEST_P(Draws, GiveTheHostsTokenUnderAnySettings) {
  std::mt19937_64 random(1);
  const auto one_of = [&](auto... options) { return std::array{options...}[random() % sizeof...(options)]; };
  for (const int width : {5, 129, is_emulated() ? 17'000 : 151'937}) {
    // Rows that are flat, steep, and full of ties.
    std::vector<float> logits = random_floats(3 * width, width, 2);
    for (int token = 0; token < width; ++token) {
      logits[width + token] = std::pow(logits[width + token], 5.0F);
      logits[2 * width + token] = std::round(4 * logits[2 * width + token]);
    }
    std::vector<uint64_t> mask(width / 100 + 1);
    for (uint64_t& word : mask) word = random() | 1;
    const Token end_tokens[] = {width - 1, 2, 2};
    std::vector<Adjustment> adjustments;
    for (Token token = 1; token < width; token += 3)
      adjustments.push_back({token, one_of(0.0F, 3.0F, -kInfinity), one_of(1.0F, 1.3F), one_of(0.0F, -0.7F)});

    Choices choices(is_emulated() ? 16 : 1000);
    for (auto& [row, draw, token] : choices) {
      row = one_of(0, 1, 2);
      if (one_of(false, true)) draw.allowed = mask;
      if (one_of(false, true)) draw.adjustments = adjustments;
      draw.end_tokens = end_tokens;
      draw.may_end = one_of(false, true);
      draw.filters = {one_of(0.0F, 1e-44F, 0.7F, 1.0F, 1.5F, 3e38F), one_of(0, 0, 1, 3, 40, 1500),
                      one_of(1.0F, 1.0F, 0.9F, 0.3F, 0.0F), std::log(one_of(0.0F, 0.0F, 0.0F, 0.05F, 1.0F))};
      draw.key = random();
    }
    expect_as_host(logits, width, choices);
  }
}

TEST_P(Draws, LeaveToTheHostWhatIsNoDistribution) {
  const std::vector<float> logits{1, 2, NAN, 1, 2, kInfinity, -kInfinity, -kInfinity, -kInfinity, 1, 2, 0};
  const uint64_t first_two[] = {3};
  const Adjustment overflow[] = {{0, 3e38F, 0.1F}};
  Choices choices{{0, {first_two}},
                  {1, {first_two}},
                  {2, {}},
                  {3, {std::span<const uint64_t>()}},
                  {3, {.adjustments = overflow}},
                  {3, {.filters = {.temperature = 0}}}};
  choose_on_device(logits, 3, choices);
  for (const Chooser::Choice& choice : choices)
    EXPECT_EQ(choice.token, &choice == &choices.back() ? std::optional(1) : std::nullopt);
}

}  // namespace
}  // namespace turing
