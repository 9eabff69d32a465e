#include <cmath>
#include <limits>
#include <numeric>

#include "engine/fake_engine.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Token kStopToken = 299;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Makes the model answer a one-token prompt with `pieces`, a token each, and then end.
Outcome script(const std::vector<std::string>& pieces, Request request = {}) {
  FakeEngine fake;
  std::vector<Token> tokens;
  tokens.reserve(pieces.size() + 1);
  for (const std::string& piece : pieces) tokens.push_back(fake.tokenizer.add(piece));
  tokens.push_back(kStopToken);
  fake.model.predict = [&](auto history, auto logits) { logits[tokens.at(history.size() - 1)] = 100; };
  request.prompt = {1};
  request.end_tokens = {kStopToken};
  return fake.run(request);
}

std::vector<std::string> byte_by_byte(std::string_view text) {
  std::vector<std::string> pieces;
  for (const char byte : text) pieces.emplace_back(1, byte);
  return pieces;
}

Request seeded(int seed, int prompt_tokens, int max_tokens) {
  Request request{.prompt = std::vector<Token>(prompt_tokens), .max_tokens = max_tokens, .logprobs = 0};
  std::iota(request.prompt.begin(), request.prompt.end(), seed);
  request.sampling = {.repetition_penalty = 1.2F, .frequency_penalty = 0.3F, .top_p = 0.9F, .seed = seed};
  return request;
}

TEST(Streaming, HoldsACharacterUntilItsLastByte) {
  EXPECT_THAT(script(byte_by_byte("ř🦫語")).pieces,
              ElementsAre("", "ř", "", "", "", "🦫", "", "", "語", ""));
  const Outcome cut = script(byte_by_byte("ř🦫語"), {.max_tokens = 4});
  EXPECT_THAT(cut.pieces, ElementsAre("", "ř", "", "\uFFFD"));
  EXPECT_EQ(cut.finished->reason, FinishReason::kMaxTokens);
}

TEST(Streaming, ReplacesAStrayByte) { EXPECT_EQ(script(byte_by_byte("ok\x9F go")).text, "ok\uFFFD go"); }

TEST(Streaming, DropsTheOpeningSpaceOfANewTextOnly) {
  EXPECT_EQ(script({" Hi", " there"}).text, " Hi there");
  EXPECT_EQ(script({" Hi", " there"}, {.new_text = true}).text, "Hi there");
}

TEST(Stop, SpansTokens) {
  const Outcome outcome = script({"red", " lan", "tern", " glows"}, {.stop = {"tern gl"}});
  EXPECT_THAT(outcome.pieces, ElementsAre("red", " lan", "", ""));
  EXPECT_EQ(outcome.finished->reason, FinishReason::kStopString);
  EXPECT_EQ(outcome.finished->stop, "tern gl");
}

TEST(Stop, ReleasesWhatWasHeldWhenTheReplyEndsOtherwise) {
  EXPECT_EQ(script({"lan", "tern"}, {.stop = {"tern gl"}}).text, "lantern");
  EXPECT_EQ(script({"lan", "tern", " gl"}, {.max_tokens = 2, .stop = {"tern gl"}}).text, "lantern");
}

TEST(Finish, HonoursEveryEndTokenAndHidesItsText) {
  for (const Token token : {3, 11, 12}) {
    const Outcome outcome =
        FakeEngine().run({.prompt = {1}, .sampling = {{{token, 100}}}, .end_tokens = {3, 11, 12}});
    EXPECT_THAT(outcome.tokens, ElementsAre(token));
    EXPECT_EQ(outcome.text, "");
    EXPECT_EQ(outcome.finished->reason, FinishReason::kEndToken);
  }
}

TEST(Finish, WaitsForMinTokens) {
  const Outcome ended = FakeEngine().run(
      {.prompt = {1}, .sampling = {{{3, 100}, {'a', 50}}}, .min_tokens = 2, .end_tokens = {3}});
  EXPECT_THAT(ended.tokens, ElementsAre('a', 'a', 3));
  EXPECT_EQ(script({"a", ".", "b", ".", "c"}, {.min_tokens = 2, .stop = {"."}}).text, "a.b");
}

TEST(Finish, UsesEveryPositionOfTheContext) {
  for (const int prompt_tokens : {100, 128}) {
    const Outcome outcome = FakeEngine().run(seeded(1, prompt_tokens, 1000));
    EXPECT_EQ(outcome.finished->reason, FinishReason::kContextFull);
    EXPECT_EQ(outcome.finished->usage.prompt_tokens, prompt_tokens);
    EXPECT_EQ(outcome.finished->usage.reply_tokens, 129 - prompt_tokens);
  }
}

TEST(BadRequest, IsNamedAndFailsAlone) {
  FakeEngine fake;
  const RequestId good = fake.engine.submit(seeded(1, 20, 10));
  fake.step();
  const std::pair<Request, const char*> cases[] = {
      {{}, "the prompt is empty"},
      {seeded(0, 129, 1), "the prompt has 129 tokens, but the context holds 128"},
      {{{300}}, "the prompt holds token 300"},
      {{{-7}}, "the prompt holds token -7"},
      {{.prompt = {1}, .sampling = {{{300, 1}}}}, "logit_bias holds token 300"},
      {{.prompt = {1}, .sampling = {{{-7, 1}}}}, "logit_bias holds token -7"},
      {{.prompt = {1}, .sampling = {{{int64_t{1} << 40, 1}}}}, "logit_bias holds token 1099511627776"},
      {{.prompt = {1}, .sampling = {{{5, INFINITY}}}}, "logit_bias is inf"},
      {{.prompt = {1}, .sampling = {.repetition_penalty = 0}}, "repetition_penalty is 0"},
      {{.prompt = {1}, .sampling = {.presence_penalty = kNan}}, "presence_penalty is nan"},
      {{.prompt = {1}, .sampling = {.frequency_penalty = INFINITY}}, "frequency_penalty is inf"},
      {{.prompt = {1}, .sampling = {.temperature = -1}}, "temperature is -1"},
      {{.prompt = {1}, .sampling = {.top_k = -1}}, "top_k is -1"},
      {{.prompt = {1}, .sampling = {.top_p = 1.5F}}, "top_p is 1.5"},
      {{.prompt = {1}, .sampling = {.min_p = kNan}}, "min_p is nan"},
      {{.prompt = {1}, .max_tokens = -1}, "max_tokens is -1"},
      {{.prompt = {1}, .max_tokens = 1, .min_tokens = 2}, "min_tokens is 2"},
      {{.prompt = {1}, .draft_tokens = -1}, "draft_tokens is -1"},
      {{.prompt = {1}, .draft_tokens = kMostDraftTokens + 1}, "draft_tokens is 17"},
      {{.prompt = {1}, .sampling = {.repetition_window = -1}}, "repetition_window is -1"},
      {{.prompt = {1}, .second_text = 2}, "second_text is 2"},
      {{.prompt = {1}, .cache_scope = std::string(kMaxScopeBytes + 1, 'a')}, "4097 bytes"},
      {{.prompt = {1}, .end_tokens = std::vector<Token>(257)}, "257 stop tokens"},
      {{.prompt = {1}, .end_tokens = {-7}}, "stop_token_ids holds token -7"},
      {{.prompt = {1}, .stop = std::vector(17, std::string(1000, 'a'))}, "17000 bytes in all"},
      {{.prompt = {1}, .stop = {""}}, "a stop string has 0 bytes"},
      {{.prompt = {1}, .stop = {"\xC5"}}, "UTF-8"},
      {{.prompt = {1}, .stop = std::vector<std::string>(kMaxStops + 1, "a")}, "stop has 257 strings"},
      {{.prompt = {1}, .logprobs = kMaxLogprobs + 1}, "logprobs is 101"},
  };
  for (const auto& bad : cases) EXPECT_FAILS(fake.engine.submit(bad.first), bad.second);
  fake.drain();
  EXPECT_EQ(fake.outcomes.size(), 1);
  EXPECT_EQ(fake.outcomes[good].tokens, FakeEngine().run(seeded(1, 20, 10)).tokens);
}

TEST(BadLogits, FailOnlyTheirOwnRequest) {
  FakeEngine fake;
  fake.model.predict = [](auto history, auto logits) {
    FakeModel::babble(history, logits);
    if (history[0] == 2 && history.size() >= 3) logits[298] = kNan;
  };
  Request scored = seeded(2, 30, 5);
  scored.score_prompt = true;
  const RequestId ids[] = {fake.engine.submit(scored), fake.engine.submit(seeded(2, 2, 5)),
                           fake.engine.submit(seeded(1, 2, 5))};
  fake.drain();
  EXPECT_THAT(fake.outcomes[ids[0]].failure, HasSubstr("NaN or infinity at position 3"));
  EXPECT_THAT(fake.outcomes[ids[1]].failure, HasSubstr("NaN or infinity at position 3"));
  EXPECT_EQ(fake.outcomes[ids[2]].tokens.size(), 5);
  EXPECT_EQ(fake.engine.load().held_pages, 0);
}

TEST(Cancel, FreesThePlaceAtOnceWhetherQueuedReadingOrWriting) {
  FakeEngine fake({.rows = 16, .sequences = 1, .outputs = 1, .context = 128}, 4);
  for (int repeat = 0; repeat < 100; ++repeat) {
    const RequestId running = fake.engine.submit(seeded(repeat, 40, 50));
    const RequestId queued = fake.engine.submit(seeded(repeat + 1, 40, 50));
    for (int step = 0; step < repeat % 5; ++step) fake.step();
    for (const RequestId id : {queued, running, running}) fake.engine.cancel(id);
    EXPECT_EQ(fake.engine.load().held_pages, 0);
    const RequestId next = fake.engine.submit(seeded(0, 1, 1));
    fake.step();
    EXPECT_TRUE(fake.engine.idle());
    EXPECT_EQ(fake.outcomes[running].finished->reason, FinishReason::kCancelled);
    EXPECT_EQ(fake.outcomes[queued].finished->reason, FinishReason::kCancelled);
    EXPECT_EQ(fake.outcomes[next].tokens.size(), 1);
  }
}

TEST(Scoring, GivesThePromptsLogProbabilitiesInBoundedSteps) {
  FakeEngine fake;
  Request request = seeded(1, 100, 0);
  fake.run(request);  // a cached prompt must be scored all the same
  fake.model.step_rows.clear();
  request.score_prompt = true;
  const Outcome outcome = fake.run(request);
  EXPECT_THAT(fake.model.step_rows, Each(testing::Le(8)));
  EXPECT_TRUE(outcome.tokens.empty());
  ASSERT_EQ(outcome.logprobs.size(), 99);
  for (int position = 1; position < 100; ++position) {
    std::vector<float> logits(FakeTokenizer::kSize);
    FakeModel::babble(std::span(request.prompt).first(position), logits);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit);
    EXPECT_NEAR(outcome.logprobs[position - 1], logits[request.prompt[position]] - std::log(total), 1e-5);
  }
}

TEST(Scoring, GivesEachTokenOnceThroughPreemptionAndLeavesItsPagesToOthers) {
  Request request = seeded(1, 100, 0);
  request.score_prompt = true;
  request.lane = Lane::kBatch;
  for (const int interruption : {10, 128}) {  // the longer one takes every page
    FakeEngine fake({.rows = 16, .sequences = 1, .outputs = 8, .context = 128}, 4);
    const RequestId id = fake.engine.submit(request);
    for (int step = 0; step < 6; ++step) fake.step();
    fake.run(seeded(7, interruption, 1));
    EXPECT_EQ(fake.engine.load().preemptions, 1);
    EXPECT_EQ(fake.outcomes[id].logprobs, FakeEngine().run(request).logprobs);
    EXPECT_EQ(fake.run(seeded(1, 100, 1)).finished->usage.cached_tokens, 99);
  }
}

TEST(Cache, AChatsNextTurnComputesOnlyWhatIsNew) {
  FakeEngine fake;
  Request next = seeded(1, 50, 10);
  const Outcome first = fake.run(next);
  next.prompt.insert(next.prompt.end(), first.tokens.begin(), first.tokens.end());
  next.prompt.insert(next.prompt.end(), {7, 8, 9});
  fake.model.step_rows.clear();
  const Outcome second = fake.run(next);
  EXPECT_EQ(second.finished->usage.cached_tokens, 59);
  EXPECT_EQ(fake.model.step_rows.front(), 4);
  EXPECT_EQ(second.logprobs, FakeEngine().run(next).logprobs);
  next.use_cache = false;
  EXPECT_EQ(fake.run(next).finished->usage.cached_tokens, 0);
}

TEST(Seed, GivesTheSameReplyAloneInCompanyAndAfterPreemption) {
  FakeEngine crowded({.rows = 24, .sequences = 8, .outputs = 8, .context = 128}, 6,
                     {.expected_reply_tokens = 0});
  std::vector<Request> requests;
  for (int index = 0; index < 16; ++index) {
    requests.push_back(seeded(index, 5 + index * 7 % 40, 60));
    requests.back().score_prompt = index % 3 == 0;
    crowded.engine.submit(requests.back());
  }
  crowded.drain();
  EXPECT_GT(crowded.engine.load().preemptions, 0);
  for (int index = 0; index < 16; ++index) {
    const Outcome alone = FakeEngine().run(requests[index]);
    EXPECT_EQ(crowded.outcomes[index].tokens, alone.tokens);
    EXPECT_EQ(crowded.outcomes[index].logprobs, alone.logprobs);
  }
}

TEST(Seed, IsRandomWhenAbsent) {
  const Request request{.prompt = {1}, .max_tokens = 20};
  EXPECT_NE(FakeEngine().run(request).tokens, FakeEngine().run(request).tokens);
}

}  // namespace
}  // namespace turing
