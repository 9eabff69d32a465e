#include <gmock/gmock.h>

#include "engine/fake_engine.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

constexpr StepLimits kSnapshotLimits{.rows = 512, .sequences = 4, .outputs = 8, .context = 2048};
constexpr int kPages = 256;
const VisionInfo kVision{.token_pixels = 1, .most_tokens = 24};

// A run of `count` equal tokens for each pair, with a boundary between two runs.
Request chat(std::initializer_list<std::pair<Token, int>> messages, int max_tokens = 1) {
  Request request{.sampling = {.seed = 1}, .max_tokens = max_tokens, .logprobs = 0};
  for (const auto& [token, count] : messages) {
    if (!request.prompt.empty()) request.boundaries.push_back(static_cast<int>(request.prompt.size()));
    request.prompt.resize(request.prompt.size() + count, token);
  }
  return request;
}

// Holds every reply against that of a model with no state and an empty cache.
struct Recurrent : FakeEngine {
  explicit Recurrent(int slots = 16, const SchedulerOptions& options = {}, const VisionInfo& vision = kVision,
                     int pages = kPages)
      : FakeEngine(kSnapshotLimits, {pages, 0, slots}, options, Task::kGenerate, vision) {}

  RequestId submit(const Request& request) {
    const RequestId id = engine.submit(request);
    requests[id] = request;
    return id;
  }

  int cached(RequestId id) {
    drain();
    const Outcome cold =
        FakeEngine(kSnapshotLimits, kPages, {}, Task::kGenerate, kVision).run(requests.at(id));
    EXPECT_EQ(outcomes[id].tokens, cold.tokens);
    EXPECT_EQ(outcomes[id].logprobs, cold.logprobs);
    return outcomes[id].finished ? outcomes[id].finished->usage.cached_tokens : -1;
  }

  int cached(const Request& request) { return cached(submit(request)); }
  const StateCache& states() const { return engine.scheduler().states(); }

  std::map<RequestId, Request> requests;
};

TEST(Snapshots, EndChunksAtBoundariesThatAreWorthAStep) {
  Recurrent fake;
  fake.cached(chat({{1, 5}, {2, 95}, {3, 10}, {4, 40}, {5, 6}}));
  EXPECT_THAT(fake.model.step_rows, ElementsAre(100, 50, 6));
}

TEST(Snapshots, CostNothingToARequestThatLeavesTheCacheAlone) {
  Recurrent fake;
  Request request = chat({{1, 100}, {2, 100}});
  request.use_cache = false;
  fake.cached(request);
  EXPECT_THAT(fake.model.step_rows, ElementsAre(200));
  EXPECT_EQ(fake.states().pool().peak(), 1);
  EXPECT_EQ(fake.states().pool().used(), 0);
}

TEST(Snapshots, IgnoreBoundariesOutsideThePrompt) {
  Recurrent fake;
  Request request = chat({{1, 100}}, 40);
  request.boundaries = {120, -3, 0, 100, 1 << 30};
  fake.cached(request);
  EXPECT_EQ(fake.states().snapshots(), 2) << "before the prompt's last token, and after the reply";
}

TEST(Snapshots, ServeEachWayInWhichAChatGoesOn) {
  Recurrent fake;
  const Request first = chat({{1, 100}, {2, 50}, {3, 42}, {4, 5}}, 30);
  const RequestId id = fake.submit(first);
  EXPECT_EQ(fake.cached(id), 0);

  Request with_reply = first;
  for (const Token token : fake.outcomes[id].tokens) with_reply.prompt.push_back(token);
  with_reply.prompt.resize(300, 5);
  EXPECT_EQ(fake.cached(with_reply), 197 + 29);
  EXPECT_EQ(fake.cached(chat({{1, 100}, {2, 50}, {3, 42}, {4, 2}, {6, 40}})), 192) << "without the thought";
  EXPECT_EQ(fake.cached(first), 192) << "asked again";
  EXPECT_EQ(fake.cached(chat({{1, 100}, {2, 50}, {3, 20}, {7, 20}})), 150) << "with the question edited";
  EXPECT_EQ(fake.cached(chat({{1, 100}, {8, 50}})), 100) << "in another conversation";
}

TEST(Snapshots, StayInTheirScopeEvenWhereAnotherHasTheSameTokens) {
  Recurrent fake;
  fake.cached(chat({{1, 25}}));
  Request elsewhere = chat({{1, 100}});
  elsewhere.cache_scope = "another tenant";
  fake.cached(elsewhere);
  elsewhere.prompt.resize(25);
  EXPECT_EQ(fake.cached(elsewhere), 0);
}

TEST(Snapshots, AreMadeWhereTwoPromptsHaveParted) {
  Recurrent fake;
  std::vector<int> cached;
  for (const Token question : {2, 3, 4}) {
    Request request = chat({{1, 300}});
    request.prompt[111] = question;
    cached.push_back(fake.cached(request));
  }
  EXPECT_THAT(cached, ElementsAre(0, 0, 111));
}

TEST(Snapshots, LetASecondQuestionResumeNearTheEndOfADocument) {
  Recurrent fake;
  Request request = chat({{1, 1500}});
  fake.cached(request);
  request.prompt[1450] = 2;
  EXPECT_EQ(fake.cached(request), 1500 - 256);
}

Request about_a_picture(Token question) {
  Request request = chat({{1, 30}, {question, 30}});
  request.boundaries = {20};
  request.tiles = {{10, std::make_shared<Tile>(Tile{{5, 4, std::vector<uint8_t>(60)}})}};
  return request;
}

TEST(Snapshots, LetASecondQuestionResumeAfterAPicture) {
  Recurrent fake;
  Request first = about_a_picture(2);
  first.boundaries.clear();
  fake.cached(first);
  EXPECT_EQ(fake.cached(about_a_picture(3)), 30);
}

TEST(Snapshots, NeverSplitATileWhoseRowsSeeEachOther) {
  Recurrent fake(16, {}, {.token_pixels = 1, .most_tokens = 24, .sees_both_ways = true});
  fake.cached(about_a_picture(2));
  EXPECT_THAT(fake.model.step_rows, ElementsAre(10, 20, 29, 1));
  EXPECT_EQ(fake.cached(about_a_picture(3)), 30);
}

TEST(Snapshots, LetChoicesReadTheirPromptOnce) {
  for (const int slots : {3, 16}) {
    Recurrent fake(slots);
    for (int choice = 0; choice < 4; ++choice) fake.submit(chat({{1, 700}}, 5));
    EXPECT_EQ(fake.cached(3), 699);
    EXPECT_EQ(fake.model.rows(), 699 + 4 * 5);
  }
}

TEST(Snapshots, AreMadeForThoseThatWaitForACommonOpening) {
  Recurrent fake;
  for (const Token question : {2, 3, 4}) {
    Request request = chat({{1, 700}});
    request.prompt[600] = question;
    fake.submit(request);
  }
  EXPECT_EQ(fake.cached(2), 600);
  EXPECT_EQ(fake.model.rows(), 600 + 3 * 100);
}

TEST(Snapshots, LetOneThatWasPreemptedGoOnWhereItStopped) {
  Recurrent fake(3);
  for (const Token token : {1, 2}) {
    Request request = chat({{token, 10}}, 60);
    request.lane = Lane::kBatch;
    fake.submit(request);
  }
  for (int step = 0; step < 40; ++step) fake.step();
  fake.submit(chat({{3, 10}}, 5));
  fake.cached(1);
  EXPECT_EQ(fake.engine.load().preemptions, 1);
  EXPECT_EQ(fake.model.rows(), 3 * 10 + 59 + 59 + 4);
}

TEST(Snapshots, KeepWhatACancelledPromptHadRead) {
  Recurrent fake;
  const RequestId id = fake.submit(chat({{1, 1000}}));
  fake.step();
  fake.engine.cancel(id);
  EXPECT_EQ(fake.cached(chat({{1, 1000}})), 512);
}

TEST(Snapshots, GiveWayLeastRecentlyUsedFirst) {
  Recurrent fake(3);
  std::vector<int> cached;
  for (const Token token : {1, 2, 1, 3, 1, 2}) cached.push_back(fake.cached(chat({{token, 50}})));
  EXPECT_THAT(cached, ElementsAre(0, 0, 49, 0, 49, 0));
}

TEST(Snapshots, OfASystemPromptLastAsLongAsTheChatsThatOpenWithIt) {
  Recurrent fake(4);
  for (int turns = 1; turns < 9; ++turns)
    EXPECT_EQ(fake.cached(chat({{1, 100}, {2, 40 * turns}, {3, 4}})), turns > 1 ? 60 + 40 * turns : 0);
  EXPECT_EQ(fake.cached(chat({{1, 100}, {4, 40}})), 100);
}

TEST(Snapshots, GoWithThePagesBeforeThem) {
  Recurrent fake(16, {}, kVision, pages_for(kSnapshotLimits.context));
  fake.cached(chat({{1, 100}}));
  Request filling = chat({{2, kSnapshotLimits.context}});
  filling.use_cache = false;
  fake.cached(filling);
  EXPECT_EQ(fake.states().pool().used(), 0);
}

TEST(Snapshots, TouchNoMoreSlotsThanTheCacheMayKeep) {
  Recurrent fake(16, {.cached_states = 2});
  for (Token token = 1; token < 9; ++token) fake.cached(chat({{token, 50}, {9, 50}}, 30));
  EXPECT_EQ(fake.states().pool().peak(), 3);
}

TEST(Snapshots, OneOfAllowanceServesAChatWithOrWithoutItsReplies) {
  for (const bool keeps_reply : {false, true}) {
    Recurrent fake(16, {.cached_states = 1});
    Request request = chat({{1, 50}, {2, 50}, {3, 4}}, 30);
    const std::vector<Token> reply = fake.run(request).tokens;
    if (keeps_reply) request.prompt.insert(request.prompt.end(), reply.begin(), reply.end());
    request.prompt.resize(200, 4);
    EXPECT_EQ(fake.cached(request), keeps_reply ? 104 + 29 : 100);
    EXPECT_EQ(fake.states().pool().peak(), 2);
  }
}

TEST(StateSlots, BoundHowManyRunAtOnce) {
  for (const auto& [slots, running] : {std::pair{1, 1}, {2, 2}, {3, 2}, {4, 3}, {16, 4}}) {
    Recurrent fake(slots);
    for (Token token = 0; token < 5; ++token) fake.submit(chat({{token, 40}}, 3));
    fake.step();
    EXPECT_EQ(fake.engine.load().running[0], running);
    for (RequestId id = 0; id < 5; ++id) fake.cached(id);
  }
}

TEST(StateSlots, OneIsEnoughToGoOnAfterAReply) {
  Recurrent fake(1);
  Request request = chat({{1, 50}, {2, 50}});
  fake.cached(request);
  EXPECT_THAT(fake.model.step_rows, ElementsAre(100)) << "no slot is left for a snapshot";
  request.prompt.resize(150, 3);
  EXPECT_EQ(fake.cached(request), 100);
}

TEST(StateSlots, AllGoToTheInputsOfAModelThatEmbeds) {
  FakeEngine fake({.rows = 512, .sequences = 4, .outputs = 4, .context = 512}, {64, 0, 4}, {}, Task::kEmbed);
  fake.model.predict = [](auto history, auto values) { values[0] = static_cast<float>(history.size()); };
  for (int input = 0; input < 5; ++input) fake.engine.submit(chat({{1, 40}, {2, 40}}));
  fake.drain();
  EXPECT_THAT(fake.model.step_rows, ElementsAre(320, 80));
  EXPECT_THAT(fake.outcomes[4].pooled, ElementsAre(80));
  EXPECT_EQ(fake.engine.scheduler().states().pool().used(), 0);
}

}  // namespace
}  // namespace turing
