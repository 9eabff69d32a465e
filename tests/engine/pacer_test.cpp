#include <gmock/gmock.h>

#include <random>

#include "engine/fake_engine.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

// A step reads the weights or multiplies its rows, whichever takes longer, and then attends.
struct Machine {
  double weights;
  double row;
  double position;

  double operator()(const Batch& batch) const {
    double seconds = std::max(weights, row * batch.rows());
    for (const int at : batch.positions) seconds += position * at;
    return seconds;
  }
};

constexpr Machine kCpu{25e-3, 3e-3, 1e-6};
constexpr StepLimits kPacedLimits{.rows = 512, .sequences = 8, .outputs = 8, .context = 4096};

Request uniform_request(Token first, int prompt_tokens, int max_tokens, Lane lane) {
  return {.prompt = std::vector<Token>(prompt_tokens, first),
          .sampling = {.temperature = 0},
          .max_tokens = max_tokens,
          .lane = lane};
}

struct Paced : FakeEngine {
  explicit Paced(const Machine& machine, double target = 0)
      : FakeEngine(kPacedLimits, 1024, {.inter_token_seconds = target}) {
    model.seconds = machine;
    model.predict = [](auto, auto) {};
  }

  // The time of each step until the request is over.
  std::vector<double> steps_of(const Request& request) {
    std::vector<double> steps;
    for (const RequestId id = engine.submit(request); !outcomes[id].over();) {
      const double before = model.now;
      step();
      steps.push_back(model.now - before);
    }
    return steps;
  }
};

double sum(const std::vector<double>& steps) { return std::reduce(steps.begin(), steps.end()); }

TEST(Pace, HoldsStreamsWithinFourPlainStepsWhilePromptsKeepHalfTheirRateOnAnyMachine) {
  // Beside the usual one: a small model, slow multiplication, a GPU.
  for (const Machine& machine : {kCpu, {4e-3, 0.4e-3, 0.8e-6}, {30e-3, 12e-3, 2e-6}, {2e-3, 2e-5, 1e-9}}) {
    SCOPED_TRACE(machine.weights);
    Paced fake(machine);
    const double solo = sum(fake.steps_of(uniform_request(1, 2000, 1, Lane::kBatch)));
    fake.engine.submit(uniform_request(0, 1, 4000, Lane::kInteractive));
    for (const Token first : {2, 3}) {
      const std::vector<double> steps = fake.steps_of(uniform_request(first, 2000, 1, Lane::kBatch));
      const double plain = fake.steps_of(uniform_request(0, 1, 0, Lane::kBatch)).front();
      EXPECT_LT(std::ranges::max(steps), 4 * plain);
      EXPECT_LT(sum(steps), 2 * solo);
    }
  }
}

TEST(Pace, HoldsAGivenTarget) {
  Paced fake(kCpu, 0.2);
  fake.engine.submit(uniform_request(0, 1, 4000, Lane::kInteractive));
  EXPECT_NEAR(std::ranges::max(fake.steps_of(uniform_request(1, 2000, 1, Lane::kBatch))), 0.2, 0.02);
}

// The ids that were shed, when a stream joins a batch and a background request with long histories.
std::vector<RequestId> shed_by(Paced& fake) {
  for (const Lane lane : {Lane::kBatch, Lane::kBackground}) {
    const RequestId id = fake.engine.submit(uniform_request(static_cast<int>(lane), 3000, 500, lane));
    while (fake.outcomes[id].tokens.empty()) fake.step();
  }
  fake.engine.submit(uniform_request(0, 1, 200, Lane::kInteractive));
  std::vector<RequestId> shed;
  while (!fake.engine.idle()) {
    for (const Event& event : fake.engine.step()) {
      if (event.as<Failed>() != nullptr && event.as<Failed>()->shed) shed.push_back(event.request);
    }
  }
  return shed;
}

TEST(Pace, ShedsBackgroundFirstWhenEvenOneRowMissesTheTarget) {
  Paced fake(kCpu, 0.027);
  EXPECT_THAT(shed_by(fake), ElementsAre(1, 0));
}

TEST(Pace, ShedsNothingWhenYieldingIsEnough) {
  Paced fake(kCpu, 0.030);
  EXPECT_THAT(shed_by(fake), ElementsAre());
}

TEST(Pace, ShedsNothingForATargetThatTheStreamMissesAlone) {
  Paced fake({25e-3, 3e-3, 1e-5}, 0.010);
  EXPECT_THAT(shed_by(fake), ElementsAre());
}

TEST(Pace, ShedsNothingBecauseTheMachineIsBusyWithSomethingElse) {
  Paced fake(kCpu);
  std::mt19937 random(0);
  fake.model.seconds = [&](const Batch& batch) {
    const bool slow_spell = fake.model.step_rows.size() / 60 % 2 == 1;
    return kCpu(batch) * (slow_spell ? 20 : 1) * (random() % 3 == 0 ? 10 : 1);
  };
  EXPECT_THAT(shed_by(fake), ElementsAre());
}

}  // namespace
}  // namespace turing
