#include "engine/scheduling/scheduler.hpp"

#include <gmock/gmock.h>

#include "engine/fake_engine.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

constexpr Lane kInteractive = Lane::kInteractive, kBatch = Lane::kBatch, kBackground = Lane::kBackground;

// Prompts with different `first` tokens share nothing.
Request ask(Token first, int prompt_tokens, std::optional<int> max_tokens, Lane lane = kInteractive) {
  Request request{.prompt = std::vector<Token>(prompt_tokens), .max_tokens = max_tokens, .lane = lane};
  request.prompt[0] = first;
  request.sampling.seed = first;
  return request;
}

std::vector<int> next_rows(Scheduler& scheduler, Work allowance = kUnlimitedWork) {
  const StepPlan plan = scheduler.plan([&](int) { return allowance; });
  for (const auto& prediction : plan.predictions) scheduler.extend(prediction.request, 4);
  std::vector<int> counts(plan.sequences.size());
  std::ranges::transform(plan.sequences, counts.begin(), &SequenceRows::row_count);
  return counts;
}

constexpr StepLimits kWide{.rows = 512, .sequences = 4, .outputs = 4, .context = 8192};

TEST(Chunks, RideBesideAStreamAtTheirLanesSize) {
  for (const auto& [lane, rows] : {std::pair{kInteractive, 511}, {kBatch, 256}, {kBackground, 128}}) {
    Scheduler scheduler(kWide, 1024);
    scheduler.add(0, ask(0, 3, 9));
    EXPECT_THAT(next_rows(scheduler), ElementsAre(3));
    scheduler.add(1, ask(1, 2 * rows + 78, 9, lane));
    for (const int expected : {rows, rows, 78, 1})
      EXPECT_THAT(next_rows(scheduler), ElementsAre(1, expected));
  }
}

TEST(Chunks, GrowWithTheSteps) {
  for (const auto& [lane, rows] : {std::pair{kInteractive, 2048}, {kBackground, 512}}) {
    Scheduler scheduler({.rows = 2048, .sequences = 4, .outputs = 4, .context = 8192}, 1024);
    scheduler.add(0, ask(0, rows + 78, 9, lane));
    for (const int expected : {rows, 78}) EXPECT_THAT(next_rows(scheduler), ElementsAre(expected));
  }
}

TEST(Chunks, ShrinkToTheAllowanceAtOnceAndGrowBackGradually) {
  Scheduler scheduler(kWide, 1024, {.row = 1000});
  scheduler.add(0, ask(0, 1000, 9, kBatch));
  scheduler.add(1, ask(1, 1, 99));
  EXPECT_THAT(next_rows(scheduler, 0), ElementsAre(1));
  EXPECT_THAT(next_rows(scheduler, 21'000), ElementsAre(1, 20));
  for (int step = 0; step < 3; ++step) next_rows(scheduler);
  EXPECT_THAT(next_rows(scheduler, 21'000), ElementsAre(1, 11));
  EXPECT_THAT(next_rows(scheduler, 1), ElementsAre(1, 4));
  EXPECT_THAT(next_rows(scheduler, 21'000), ElementsAre(1, 5));
}

TEST(Chunks, LetAShortPromptPassALongOne) {
  Scheduler scheduler(kWide, 1024);
  scheduler.add(0, ask(0, 5000, 9));
  scheduler.add(1, ask(1, 5000, 9));
  scheduler.add(2, ask(2, 30, 9));
  EXPECT_THAT(next_rows(scheduler), ElementsAre(482, 30));
}

TEST(Chunks, OfLowerLanesYieldButKeepAShare) {
  Scheduler scheduler(kWide, 1024);
  for (const Lane lane : {kBackground, kBatch, kInteractive}) {
    scheduler.add(2 - static_cast<int>(lane), ask(static_cast<int>(lane), 8000, 1, lane));
  }
  std::map<int, int> steps;
  for (int step = 0; step < 17; ++step) ++steps[next_rows(scheduler).at(0)];
  EXPECT_EQ(steps, (std::map<int, int>{{512, 13}, {256, 3}, {128, 1}}));
}

constexpr StepLimits kLong{.rows = 512, .sequences = 4, .outputs = 4, .context = 3200};

TEST(Admission, QueuesPastNinetyPercentOfThePages) {
  for (const auto& [pages, running] : {std::pair{45, 2}, {46, 1}}) {
    FakeEngine fake(kLong, 100);
    fake.engine.submit(ask(0, 45 * kPageTokens - 8, 9));
    fake.engine.submit(ask(1, pages * kPageTokens - 8, 9));
    fake.step();
    EXPECT_EQ(fake.engine.load().running[0], running);
  }
}

TEST(Admission, CountsNeitherIdlePagesNorSharedOnesTwiceNorAWholeContextForAnOpenReply) {
  FakeEngine fake(kLong, 100);
  fake.run(ask(9, 3200, 1));
  EXPECT_EQ(fake.engine.load().cached_pages, 100);
  for (int index = 0; index < 4; ++index) fake.engine.submit(ask(0, 50 * kPageTokens, std::nullopt));
  for (int step = 0; step < 5; ++step) fake.step();
  EXPECT_EQ(fake.engine.load().running[0], 4);
}

TEST(Admission, PreemptsTheLowestLaneWhichResumesFromItsPages) {
  FakeEngine fake({.rows = 512, .sequences = 2, .outputs = 2, .context = 128}, 16);
  const RequestId background = fake.engine.submit(ask(0, 50, 20, kBackground));
  fake.engine.submit(ask(1, 50, 20, kBatch));
  for (int step = 0; step < 5; ++step) fake.step();
  fake.engine.submit(ask(2, 50, 5));
  fake.step();
  EXPECT_THAT(fake.engine.load().running, ElementsAre(1, 1, 0));
  fake.drain();
  EXPECT_EQ(fake.engine.load().preemptions, 1);
  EXPECT_EQ(fake.model.rows(), 3 * 50 + 19 + 19 + 4);
  EXPECT_EQ(fake.outcomes[background].tokens, FakeEngine().run(ask(0, 50, 20)).tokens);
  EXPECT_EQ(fake.outcomes[background].finished->usage.cached_tokens, 0);
}

TEST(Admission, StarvesNoLaneUnderAnEndlessStreamOfInteractiveRequests) {
  FakeEngine fake({.rows = 32, .sequences = 2, .outputs = 2, .context = 256}, 8);
  const RequestId batch = fake.engine.submit(ask(0, 80, 40, kBatch));
  const RequestId background = fake.engine.submit(ask(1, 80, 40, kBackground));
  int interactive = 0;
  for (int step = 0; step < 2300; ++step) {
    // Each of these takes every page.
    if (fake.engine.load().waiting[0] == 0) fake.engine.submit(ask(2 + interactive++ % 200, 250, 2));
    fake.step();
  }
  EXPECT_EQ(fake.outcomes[batch].tokens.size(), 40);
  EXPECT_EQ(fake.outcomes[background].tokens.size(), 40);
  EXPECT_GT(interactive, 230);
}

TEST(Admission, NeverPutsARequestForMostOfThePagesAheadOfInteractiveOnesButAnswersIt) {
  FakeEngine fake({.rows = 32, .sequences = 2, .outputs = 2, .context = 256}, 8);
  fake.model.predict = [](auto, auto) {};
  const RequestId large = fake.engine.submit(ask(0, 230, 9, kBatch));
  int steps = 0;
  for (; steps < 9000 && !fake.outcomes[large].over(); ++steps) {
    ASSERT_EQ(fake.engine.load().running[1], 0);
    fake.engine.submit(ask(1, 1, 1));
    fake.step();
  }
  EXPECT_TRUE(fake.outcomes[large].shed);
  EXPECT_GT(steps, 8000);
}

TEST(Shedding, TakesTheLowestLaneFirstWhenRunningRequestsGrowPastNinetyFivePercent) {
  FakeEngine fake({.rows = 512, .sequences = 4, .outputs = 4, .context = 640}, 20,
                  {.expected_reply_tokens = 0});
  std::vector<std::pair<RequestId, int>> shed;
  for (const Lane lane : {kBackground, kBatch, kInteractive}) {
    fake.engine.submit(ask(static_cast<int>(lane), 1, std::nullopt, lane));
  }
  while (!fake.engine.idle()) {
    const int held = fake.engine.load().held_pages;
    for (const Event& event : fake.engine.step()) {
      if (const auto* failed = event.as<Failed>(); failed != nullptr && failed->shed)
        shed.emplace_back(event.request, held);
    }
  }
  EXPECT_THAT(shed, ElementsAre(std::pair{0, 19}, std::pair{1, 19}));
}

TEST(Shedding, SparesALaneThatRunsAloneWhoseYoungestWaitsInstead) {
  FakeEngine fake({.rows = 512, .sequences = 4, .outputs = 4, .context = 128}, 5,
                  {.expected_reply_tokens = 0});
  for (const Token first : {0, 1}) fake.engine.submit(ask(first, 1, 100, kBackground));
  while (!fake.outcomes[0].over()) fake.step();
  EXPECT_EQ(fake.outcomes[1].tokens.size(), 64);
  fake.drain();
  EXPECT_EQ(fake.outcomes[1].tokens.size(), 100);
}

TEST(Sharing, IdenticalPromptsAreReadOnce) {
  for (const int tokens : {5, 32, 33, 100}) {
    FakeEngine fake;
    for (int index = 0; index < 4; ++index) fake.engine.submit(ask(7, tokens, 1));
    fake.drain();
    EXPECT_EQ(fake.model.rows(), tokens + 3) << "each computes its own last row";
    EXPECT_EQ(fake.outcomes[3].finished->usage.cached_tokens, tokens - 1);
    EXPECT_EQ(fake.outcomes[3].tokens, fake.outcomes[0].tokens);
  }
}

TEST(Sharing, StopsAtTheScope) {
  FakeEngine fake;
  for (const char* scope : {"a", "b", "", "a"}) {
    Request request = ask(7, 100, 1);
    request.cache_scope = scope;
    fake.engine.submit(request);
  }
  fake.drain();
  for (const RequestId id : {0, 1, 2, 3})
    EXPECT_EQ(fake.outcomes[id].finished->usage.cached_tokens, id == 3 ? 99 : 0);
}

TEST(Sharing, NeverMakesAHigherLaneWaitForALowerOne) {
  Scheduler scheduler(kWide, 1024);
  scheduler.add(0, ask(0, 2000, 1, kBackground));
  next_rows(scheduler);
  scheduler.add(1, ask(0, 2000, 1));
  EXPECT_THAT(next_rows(scheduler), ElementsAre(512));
  EXPECT_EQ(scheduler.cached_tokens(1), 128);
}

// A window of 64 tokens, and the windowed pages that one sequence is planned to have.
class Windows : public testing::Test {
 protected:
  explicit Windows(RowRules rules = {.window = 64}, int reaches = 2)
      : reach(window_reach(rules.window, 128, rules.exact_ends)),
        scheduler({.rows = 128, .sequences = 1, .outputs = 1, .context = 8192}, {1024, reaches * reach},
                  rules) {}

  // Returns how many of the prompt's tokens were cached. The reply's tokens are all 4.
  int run(const Request& request) {
    const RequestId id = next_id_++;
    scheduler.add(id, request);
    for (int outputs = 0; outputs < request.max_tokens;) {
      const StepPlan plan = scheduler.plan([](int) { return kUnlimitedWork; });
      EXPECT_LE(scheduler.windows().held_pages(), reach);
      if (!plan.outputs.empty() && ++outputs < request.max_tokens) scheduler.extend(id, 4);
    }
    held_at_the_end = scheduler.windows().held_pages();
    const int cached = scheduler.cached_tokens(id);
    scheduler.remove(id);
    return cached;
  }

  int reach;
  Scheduler scheduler;
  int held_at_the_end = 0;

 private:
  RequestId next_id_ = 0;
};

TEST_F(Windows, GiveBackThePagesBehindThem) {
  run(ask(1, 5000, 1000));
  EXPECT_EQ(held_at_the_end, 3);
}

TEST_F(Windows, LetTheNextTurnResumeAfterTheReplyOrBeforeIt) {
  Request turn = ask(1, 3000, 1000);
  run(turn);
  turn.max_tokens = 1;
  turn.prompt.resize(4010, 4);
  EXPECT_EQ(run(turn), 3999);
  turn.prompt[3000] = 5;  // as when a template drops the reply's thought
  EXPECT_EQ(run(turn), 3000);
}

TEST_F(Windows, StayWhereTwoPromptsHaveParted) {
  std::vector<int> cached;
  for (const Token question : {1, 2, 3}) {
    Request request = ask(1, 3000, 1);
    request.prompt[1000] = question;
    cached.push_back(run(request));
  }
  EXPECT_THAT(cached, ElementsAre(0, 0, 1000));
}

// The windowed pages of a coded cache, with room for an eighth of a long prompt's.
class ExactEnds : public Windows {
 protected:
  ExactEnds() : Windows({.window = 32, .exact_ends = true}, 5) {}
};

TEST_F(ExactEnds, HoldTheFirstPageAndTheLatestTwo) {
  run(ask(1, 5000, 1000));
  EXPECT_EQ(held_at_the_end, 3);
  EXPECT_EQ(scheduler.windows().held_pages(), 0);
}

TEST_F(ExactEnds, LetAPromptResumeAtMostEightPagesBeforeItParts) {
  run(ask(1, 3000, 1));
  const auto parting_at = [&](int position) {
    Request request = ask(1, position + 1, 1);
    request.prompt[position] = 2;
    return run(request);
  };
  EXPECT_EQ(parting_at(2900), 2900);
  EXPECT_EQ(parting_at(1000), 768);
}

TEST_F(ExactEnds, NeverResumeWithoutTheFirstPage) {
  run(ask(1, 200, 1));
  for (Token other = 2; other < 12; ++other) run(ask(other, 200, 1));
  EXPECT_EQ(run(ask(1, 200, 1)), 0);
  EXPECT_EQ(run(ask(1, 200, 1)), 199);
}

TEST(FewExactPages, MakeLongPromptsTakeTurns) {
  constexpr int kPrompts = 4, kReply = 100;
  const int least = window_reach(32, 512, true) + 2 * window_reach(32, 32, true);
  Scheduler scheduler(kWide, {1024, least}, {.window = 32, .exact_ends = true});
  for (int id = 0; id < kPrompts; ++id) scheduler.add(id, ask(id + 1, 3000, kReply));
  std::map<RequestId, int> outputs;
  std::vector<RequestId> finished;
  int rows = 0;
  size_t most_at_once = 0;
  for (int step = 0; step < 1000 && std::ssize(finished) < kPrompts; ++step) {
    const StepPlan plan = scheduler.plan([](int) { return kUnlimitedWork; });
    for (const SequenceRows& sequence : plan.sequences) rows += sequence.row_count;
    most_at_once = std::max(most_at_once, plan.sequences.size());
    for (const auto& prediction : plan.predictions) {
      if (++outputs[prediction.request] < kReply) {
        scheduler.extend(prediction.request, 4);
      } else {
        scheduler.remove(finished.emplace_back(prediction.request));
      }
    }
  }
  EXPECT_THAT(finished, ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(rows, kPrompts * (3000 + kReply - 1)) << "nothing is computed twice";
  EXPECT_GT(most_at_once, 1);
}

TEST(WholeSequences, TakeOneStepEachWithTheirSegmentsAndNoCache) {
  FakeEngine fake({.rows = 600, .sequences = 4, .outputs = 4, .context = 600}, 80, {}, Task::kRank);
  fake.model.predict = [&](auto history, auto values) { values[0] = static_cast<float>(history.size()); };
  for (const int tokens : {600, 300, 300, 1, 100}) {
    Request request = ask(0, tokens, std::nullopt, kBatch);
    request.second_text = tokens / 3;
    fake.engine.submit(request);
  }
  fake.drain();
  EXPECT_THAT(fake.model.step_rows, ElementsAre(600, 300, 300, 101));
  EXPECT_EQ(fake.model.second_text_rows, 400 + 200 + 200 + 67);
  EXPECT_THAT(fake.outcomes[4].pooled, ElementsAre(100));
  EXPECT_EQ(fake.outcomes[4].finished->usage.prompt_tokens, 100);
  EXPECT_EQ(fake.engine.scheduler().pool().used(), 0);
}

}  // namespace
}  // namespace turing
