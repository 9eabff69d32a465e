#include <cmath>
#include <future>

#include "engine/bound_requests.hpp"
#include "engine/choosing_backend.hpp"
#include "support/errors.hpp"
#include "text/grammar/regex.hpp"

namespace turing {
namespace {

using grammar::Grammar;
using grammar::Language;

Outcome run_regex(const char* regex, const Request& request) {
  FakeEngine fake;
  return fake.run(bound(
      fake, [&](Grammar& grammar) { return matching(grammar, regex); }, request));
}

TEST(BoundReply, EndsOnlyWhenItIsWhole) {
  const Outcome outcome = run_regex("[ab]{9}", {.sampling = {{{kEnd, 100}}}, .stop = {"a", "b"}});
  EXPECT_THAT(outcome.text, testing::MatchesRegex("[ab]{9}"));
  EXPECT_EQ(outcome.finished->reason, FinishReason::kEndToken);
}

TEST(BoundReply, GoesOnForMinTokensOnlyWhileItCan) {
  EXPECT_EQ(run_regex("a{1,9}", {.sampling = {{{kEnd, 100}}}, .min_tokens = 4}).text, "aaaa");
  EXPECT_EQ(run_regex("a{1,2}", {.sampling = {{{kEnd, 100}}}, .min_tokens = 4}).text, "aa");
}

// The prompt fills a page exactly, and the other request needs every page, so the late one is pre-empted.
TEST(BoundReply, ThatWaitsForItsMaskHoldsNobodyUp) {
  FakeEngine fake({.rows = 64, .sequences = 4, .outputs = 8, .context = 128}, 4,
                  {.expected_reply_tokens = 0});
  std::promise<void> go;
  const auto make = [&](Grammar& grammar) {
    return grammar.deferred([&grammar, until = go.get_future().share()] {
      until.wait();
      return matching(grammar, "[a-z]{8}");
    });
  };
  const Request late{.prompt = std::vector<Token>(kPageTokens, 2), .sampling = {.seed = 1}};
  const RequestId other = fake.engine.submit({.prompt = {1}, .max_tokens = 120});
  const RequestId id = fake.engine.submit(bound(fake, make, late));
  while (!fake.outcomes[other].over()) fake.step();
  EXPECT_TRUE(fake.outcomes[id].tokens.empty());
  EXPECT_GT(fake.engine.load().preemptions, 0);
  go.set_value();
  fake.drain();
  EXPECT_EQ(fake.outcomes[id].text, run_regex("[a-z]{8}", late).text);
}

TEST(BoundReply, ThatWaitsInManyCopiesLeavesThreadsToOtherGrammars) {
  FakeEngine fake({.rows = 16, .sequences = 9, .outputs = 9, .context = 32});
  std::promise<void> go;
  const Request slow = bound(fake, [&](Grammar& grammar) {
    return grammar.deferred([until = go.get_future().share()] { return until.wait(), Language::kEmpty; });
  });
  for (int copy = 0; copy < 8; ++copy) fake.engine.submit(slow);
  const RequestId id =
      fake.engine.submit(bound(fake, [](Grammar& grammar) { return grammar.literal("ok"); }));
  while (!fake.outcomes[id].over()) fake.step();
  EXPECT_EQ(fake.outcomes[id].text, "ok");
  go.set_value();
  fake.drain();
}

TEST(DeviceDraws, GiveTheSameRepliesAndFetchOnlyTheRowsThatAreNeeded) {
  const StepLimits limits{.rows = 16, .sequences = 5, .outputs = 8, .context = 64};
  FakeEngine host(limits), device(limits, 16, {}, Task::kGenerate, {}, std::make_unique<ChoosingBackend>());
  for (FakeEngine* fake : {&host, &device}) {
    fake->model.predict = [](auto history, auto logits) {
      FakeModel::babble(history, logits);
      if (history[0] == 9 && history.size() == 3) logits[0] = NAN;
    };
    const Sampling sampling{.repetition_penalty = 1.5F, .frequency_penalty = 1, .top_p = 0.9F, .seed = 1};
    fake->engine.submit({.prompt = {1, 2}, .sampling = sampling, .max_tokens = 30});
    fake->engine.submit(
        {.prompt = {3, 4, 5}, .sampling = sampling, .max_tokens = 4, .logprobs = 2, .score_prompt = true});
    fake->engine.submit({.prompt = {9}, .sampling = sampling});
    fake->drain();
  }
  EXPECT_EQ(static_cast<ChoosingBackend&>(*device.backend).fetched_rows, 2 + 4 + 1);
  EXPECT_THAT(device.outcomes[2].failure, testing::HasSubstr("NaN"));
  for (FakeEngine* fake : {&host, &device}) {
    const auto letters = [](Grammar& grammar) { return matching(grammar, "[a-z]{20}"); };
    const auto nothing = [](Grammar&) { return Language::kNothing; };
    fake->engine.submit(bound(*fake, letters, {.sampling = {.seed = 2}}));
    fake->engine.submit(bound(*fake, nothing));
    fake->drain();
  }
  EXPECT_THAT(device.outcomes[4].failure, testing::HasSubstr("no token of the vocabulary"));
  for (const auto& [id, expected] : host.outcomes) {
    EXPECT_EQ(device.outcomes[id].tokens, expected.tokens);
    EXPECT_EQ(device.outcomes[id].logprobs, expected.logprobs);
  }
}

Outcome think(const std::vector<std::string>& thought, Request request) {
  FakeEngine fake;
  std::vector<Token> script;
  script.reserve(thought.size());
  for (const std::string& piece : thought) script.push_back(fake.tokenizer.add(piece));
  const Token close = fake.tokenizer.add("</think>"), answer = fake.tokenizer.add("Go halt on.");
  fake.model.predict = [&](auto history, auto logits) {
    const Token next = history.size() <= script.size() ? script[history.size() - 1] : close;
    logits[history.back() == close ? answer : history.back() == answer ? kEnd : next] = 100;
  };
  request.prompt = {1};
  request.end_tokens = {kEnd};
  request.form = {std::make_shared<const ReplySyntax>(syntax_of("</think>")),
                  ReplyForm::Start::kBeforeThought};
  if (request.thought_budget) request.thought_budget->closing = {'\n', close};
  return fake.run(request);
}

TEST(Thought, IsFreeOfStopStrings) {
  const Outcome outcome = think({"<think>", "halt", "?"}, {.stop = {"halt"}});
  EXPECT_EQ(outcome.thought, "halt?");
  EXPECT_EQ(outcome.text, "Go ");
}

TEST(Thought, IsClosedAtItsBudget) {
  const Outcome outcome = think({"<think>", "a", "b", "c", "d"}, {.thought_budget = ThoughtBudget{2}});
  EXPECT_EQ(outcome.thought, "ab");
  EXPECT_EQ(outcome.text, "Go halt on.");
  EXPECT_EQ(outcome.finished->reason, FinishReason::kEndToken);
}

}  // namespace
}  // namespace turing
