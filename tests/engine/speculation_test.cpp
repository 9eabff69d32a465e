#include <gmock/gmock.h>

#include <future>
#include <random>

#include "engine/bound_requests.hpp"
#include "engine/choosing_backend.hpp"
#include "engine/guesser.hpp"
#include "text/grammar/regex.hpp"

namespace turing {
namespace {

constexpr StepLimits kDraftLimits{.rows = 40, .sequences = 5, .outputs = 32, .context = 400};

struct Speculating : FakeEngine {
  explicit Speculating(Speculation speculation, PageCounts pages = 80,
                       std::unique_ptr<Backend> device = make_reference_backend())
      : FakeEngine(kDraftLimits, pages, {.expected_reply_tokens = 0}, Task::kGenerate, {}, std::move(device),
                   std::move(speculation)) {}
};

Request matching_request(const FakeEngine& fake, const char* regex, Request request) {
  return bound(
      fake, [&](grammar::Grammar& grammar) { return matching(grammar, regex); }, std::move(request));
}

// Every way in which a reply can end, and all that a draw depends on.
Request random_request(FakeEngine& fake, std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  Request request{.prompt = std::vector<Token>(1 + below(150), below(2)),
                  .sampling = {.temperature = below(3) * 0.5F, .seed = random()},
                  .max_tokens = below(200),
                  .min_tokens = 0,
                  .lane = static_cast<Lane>(below(2) * below(2))};
  request.min_tokens = below(2) * below(*request.max_tokens + 1);
  if (below(2) == 0) request.sampling.repetition_penalty = 1.5F, request.sampling.frequency_penalty = 0.5F;
  if (below(3) == 0) request.logprobs = 1, request.score_prompt = below(2) == 0;
  if (below(3) == 0) request.stop = {"a", "b"};
  if (below(3) == 0) request.end_tokens = {1, 2, 3};
  if (below(4) == 0) request.draft_tokens = below(4);
  if (below(6) == 0) {
    request.form = {std::make_shared<const ReplySyntax>(syntax_of("</think>")), ReplyForm::Start::kInThought};
    request.thought_budget = ThoughtBudget{below(20), fake.tokenizer.encode_prompt("</think>")};
    return request;
  }
  return below(3) == 0 ? matching_request(fake, "([a-d]{2,9} is \\d, )+done", request) : request;
}

// Where pages are short there is one lane, or the timing would decide who is shed.
void serve_at_random(FakeEngine& fake, int seed) {
  fake.model.predict = [](auto history, auto logits) {
    FakeModel::babble(history, logits);
    if (history.size() == 170 && history[0] == 1) logits[0] = NAN;
  };
  std::mt19937 random(seed);
  for (int count = 0; count < 8; ++count) {
    Request request = random_request(fake, random);
    if (fake.engine.load().pages < 80) request.lane = Lane::kInteractive;
    fake.engine.submit(std::move(request));
    for (auto steps = random() % 25; steps > 0; --steps) fake.step();
  }
  fake.drain();
}

void expect_same_replies(PageCounts pages, bool draws_on_device) {
  int64_t accepted = 0, grafts = 0, preemptions = 0;
  for (int seed = 0; seed < 12; ++seed) {
    Speculating plain({}, pages);
    serve_at_random(plain, seed);
    Guesser::Replies replies;
    for (const auto& [id, outcome] : plain.outcomes) replies.push_back(outcome.tokens);

    Speculation speculation = guessing(replies, seed);
    auto& guesser = static_cast<Guesser&>(*speculation.drafters[0]);
    Speculating drafted(std::move(speculation), pages,
                        draws_on_device ? std::make_unique<ChoosingBackend>() : make_reference_backend());
    guesser.on_progress = [&](const Progress& progress) {
      for (int position = progress.first_position; const int row : progress.rows)
        ASSERT_EQ(drafted.model.step_tokens[row], progress.tokens[position++]);
    };
    serve_at_random(drafted, seed);
    for (const auto& [id, expected] : plain.outcomes) {
      const Outcome& outcome = drafted.outcomes[id];
      EXPECT_EQ(std::tie(outcome.tokens, outcome.pieces, outcome.logprobs, outcome.failure),
                std::tie(expected.tokens, expected.pieces, expected.logprobs, expected.failure))
          << "seed " << seed << ", request " << id;
    }
    EXPECT_EQ(drafted.engine.load().held_pages, 0);
    EXPECT_EQ(drafted.engine.scheduler().states().held_slots(), 0);
    for (const int64_t count : drafted.engine.load().speculation.accepted) accepted += count;
    grafts += drafted.model.grafts;
    preemptions += drafted.engine.load().preemptions;
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_EQ(grafts > 0, pages.states == 0);
  EXPECT_EQ(preemptions > 0, pages.full < 80);
}

TEST(Speculation, ChangesNoReply) { expect_same_replies(80, false); }
TEST(Speculation, ChangesNoReplyThatADeviceDraws) { expect_same_replies(80, true); }
TEST(Speculation, ChangesNoReplyOfRecurrentState) { expect_same_replies({80, 0, 12}, false); }

TEST(Speculation, ChangesNoReplyWherePagesAreShort) { expect_same_replies(13, false); }

TEST(Speculation, NeedsNoSpareMemory) {
  const Request request{.prompt = {1}, .sampling = {.seed = 1}};
  for (const PageCounts pages : {PageCounts(13), PageCounts(13, 0, 1), PageCounts(13, 0, 2)}) {
    const Outcome plain = Speculating({}, pages).run(request);
    const Outcome drafted = Speculating(guessing({plain.tokens}, 0), pages).run(request);
    EXPECT_EQ(drafted.tokens, plain.tokens);
    EXPECT_EQ(drafted.finished->reason, FinishReason::kContextFull);
    EXPECT_EQ(drafted.finished->usage.accepted_tokens > 0, pages.states != 1);
  }
}

TEST(Speculation, TakesNoSnapshotThatAChatNeeds) {
  Request request{.prompt = std::vector<Token>(40, 1), .sampling = {.seed = 1}, .max_tokens = 30};
  Speculating fake({{.row_cost = 0}}, {13, 0, 2});
  fake.run(request);
  request.prompt.resize(60, 1);
  EXPECT_GE(fake.run(request).finished->usage.cached_tokens, 39);
}

TEST(Speculation, FollowsAnImage) {
  const auto tile = std::make_shared<Tile>(Tile{{5, 4, std::vector<uint8_t>(60)}, {1}});
  const Request request{
      .prompt = std::vector<Token>(24, 7), .tiles = {{3, tile}}, .sampling = {.seed = 1}, .max_tokens = 60};
  const auto run = [&](Speculation speculation) {
    const VisionInfo vision{.token_pixels = 1, .most_tokens = 24, .sees_both_ways = true};
    return FakeEngine(kDraftLimits, 80, {}, Task::kGenerate, vision, make_reference_backend(),
                      std::move(speculation))
        .run(request);
  };
  const Outcome plain = run({}), drafted = run(guessing({plain.tokens}, 0));
  EXPECT_EQ(drafted.tokens, plain.tokens);
  EXPECT_GT(drafted.finished->usage.accepted_tokens, 20);
}

TEST(Speculation, ParksARowWhoseMaskIsLate) {
  Speculating fake({SpeculationOptions()});
  fake.model.predict = [](auto /*history*/, auto logits) { logits['a'] = 100; };
  std::promise<void> go;
  const auto make = [&](grammar::Grammar& grammar) {
    const auto rest = [&grammar, until = go.get_future().share()] {
      return until.wait(), grammar.literal("aaab");
    };
    return grammar.sequence({grammar.literal("aaaaaaaa"), grammar.deferred(rest)});
  };
  const RequestId id = fake.engine.submit(bound(fake, make, {.prompt = std::vector<Token>(30, 'a')}));
  for (int count = 0; count < 20; ++count) fake.step();
  EXPECT_FALSE(fake.outcomes[id].over());
  go.set_value();
  fake.drain();
  EXPECT_EQ(fake.outcomes[id].text, "aaaaaaaaaaab");
}

TEST(Speculation, BringsNoLogitsFromADevice) {
  const Request request{.prompt = {1}, .sampling = {.frequency_penalty = 1, .seed = 1}, .max_tokens = 100};
  Speculating device(guessing({Speculating({}).run(request).tokens}, 0), 80,
                     std::make_unique<ChoosingBackend>());
  EXPECT_GT(device.run(request).finished->usage.accepted_tokens, 30);
  EXPECT_EQ(static_cast<ChoosingBackend&>(*device.backend).fetched_rows, 0);
}

// Says its prompt of 100 tokens over and over.
void echo(std::span<const Token> history, std::span<float> logits) {
  logits[history[history.size() - 100]] = 100;
}

Request to_echo(int tokens) {
  Request request{.prompt = std::vector<Token>(100), .max_tokens = tokens};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  return request;
}

TEST(Speculation, LooksUpWhatRepeats) {
  Speculating fake({SpeculationOptions()});
  fake.model.predict = echo;
  const Usage usage = fake.run(to_echo(300)).finished->usage;
  EXPECT_GT(usage.accepted_tokens, 260);
  EXPECT_EQ(usage.drafted_tokens, usage.accepted_tokens);
  EXPECT_EQ(fake.engine.load().speculation.accepted[static_cast<int>(DrafterKind::kLookup)],
            usage.accepted_tokens);
}

TEST(Speculation, ChecksNoMoreThanARequestAllows) {
  for (const int most : {0, 3}) {
    Speculating fake({SpeculationOptions()});
    fake.model.predict = echo;
    Request request = to_echo(100);
    request.draft_tokens = most;
    fake.run(request);
    EXPECT_EQ(std::ranges::max(std::span(fake.model.step_rows).subspan(3)), 1 + most);
  }
}

TEST(Speculation, DraftsWhatAGrammarForces) {
  Speculating fake({{.looks_up = false, .row_cost = 0.1F}});
  const Outcome outcome = fake.run(matching_request(fake, "The quick brown fox is \\d", {}));
  EXPECT_THAT(outcome.text, testing::StartsWith("The quick brown fox is "));
  EXPECT_GT(outcome.finished->usage.drafted_tokens, 10);
}

TEST(Speculation, StopsAtFourStreamsAndStartsAgainAtTwo) {
  Speculating fake({SpeculationOptions()});
  fake.model.predict = echo;
  const auto drafts_now = [&] {
    for (int count = 0; count < 6; ++count) fake.step();
    const int64_t before = fake.engine.load().speculation.passes;
    fake.step();
    return fake.engine.load().speculation.passes > before;
  };
  Request request = to_echo(300);
  request.draft_tokens = 2;
  for (int streams = 1; streams <= 4; ++streams) {
    fake.engine.submit(request);
    EXPECT_EQ(drafts_now(), streams < 4) << streams;
  }
  fake.engine.cancel(0);
  EXPECT_FALSE(drafts_now());
  fake.engine.cancel(1);
  EXPECT_TRUE(drafts_now());
}

// Its reply has them in a random order.
Request of_two_tokens(int seed) {
  return {.prompt = {1}, .sampling = {.logit_bias = {{5, 100}, {6, 100}}, .seed = seed}, .max_tokens = 300};
}

// In the fake model's seconds, against plain steps.
double speed_with_rows_at(double row_cost) {
  double seconds[2];
  for (const bool is_on : {false, true}) {
    Speculating fake({{.is_on = is_on}});
    fake.model.seconds = [&](const Batch& batch) { return 1 + row_cost * (batch.rows() - 1); };
    for (int seed = 0; seed < 4; ++seed) fake.run(of_two_tokens(seed));
    seconds[is_on] = fake.model.now;
  }
  return seconds[0] / seconds[1];
}

TEST(Speculation, LearnsWhatARowCosts) {
  EXPECT_GT(speed_with_rows_at(0.02), 1.6);
  EXPECT_GT(speed_with_rows_at(0.5), 0.97);
  EXPECT_GT(speed_with_rows_at(1), 0.97);
}

TEST(Speculation, BranchesOnlyWhereRowsAreCheap) {
  for (const double row_cost : {0.02, 0.08}) {
    Speculating fake({SpeculationOptions()});
    fake.model.seconds = [=](const Batch& batch) { return 1 + row_cost * (batch.rows() - 1); };
    for (int seed = 0; seed < 3; ++seed) fake.run(of_two_tokens(seed));
    EXPECT_EQ(fake.model.grafts > 0, row_cost < 0.05);
  }
}

TEST(Speculation, TriesRowsAgainThatWereOnceTooDear) {
  Speculating fake({SpeculationOptions()});
  const auto accepted_at = [&](double row_cost) {
    fake.model.seconds = [=](const Batch& batch) { return 1 + row_cost * (batch.rows() - 1); };
    int accepted = 0;
    for (int seed = 0; seed < 6; ++seed)
      accepted = fake.run(of_two_tokens(seed)).finished->usage.accepted_tokens;
    return accepted;
  };
  EXPECT_LT(accepted_at(2), 5);
  EXPECT_GT(accepted_at(0.02), 100);
}

// Takes half a step to guess wrong.
struct SlowDrafter final : Drafter {
  DrafterKind kind() const override { return DrafterKind::kModel; }
  void propose(Proposal& proposal) override {
    *now += 0.5;
    proposal.add_likeliest(DraftTree::kRoot, std::vector<float>{0, 9});
  }

  double* now = nullptr;
};

TEST(Speculation, StopsAskingADrafterThatDoesNotPay) {
  Speculation speculation{SpeculationOptions()};
  auto& drafter =
      static_cast<SlowDrafter&>(*speculation.drafters.emplace_back(std::make_unique<SlowDrafter>()));
  Speculating fake(std::move(speculation));
  drafter.now = &fake.model.now;
  fake.model.seconds = [](const Batch& batch) { return 0.9 + 0.1 * batch.rows(); };
  fake.run({.prompt = {1}, .sampling = {.seed = 1}, .max_tokens = 399});
  EXPECT_LT(fake.model.now, 399 / 0.97);
}

// Has the model's own logits, which are nearly flat.
struct Twin final : Drafter {
  DrafterKind kind() const override { return DrafterKind::kModel; }
  void propose(Proposal& proposal) override {
    std::vector<float> logits(FakeTokenizer::kSize);
    few_likely(proposal.tokens, logits);
    proposal.add_likeliest(DraftTree::kRoot, logits);
  }

  static void few_likely(std::span<const Token> history, std::span<float> logits) {
    FakeModel::babble(history, logits.first(20));
    std::ranges::fill(logits.subspan(20), -100);
  }
};

TEST(Speculation, SharesTheDrawsLuckWithADrafter) {
  Speculation speculation{{.looks_up = false, .most_children = 1, .row_cost = 0}};
  speculation.drafters.push_back(std::make_unique<Twin>());
  Speculating fake(std::move(speculation));
  fake.model.predict = Twin::few_likely;
  const Usage usage = fake.run({.prompt = {1}, .sampling = {.seed = 1}, .max_tokens = 200}).finished->usage;
  EXPECT_GT(usage.drafted_tokens, 90);
  EXPECT_EQ(usage.accepted_tokens, usage.drafted_tokens);
}

// The depth of the first tree that grows from these logits at every node, and the number of its nodes.
std::pair<int, int> gated_tree(const std::vector<float>& logits) {
  struct Steady final : Drafter {
    DrafterKind kind() const override { return DrafterKind::kModel; }
    void propose(Proposal& proposal) override {
      for (int node = DraftTree::kRoot; node != DraftTree::kNone; node = proposal.next_to_extend())
        proposal.add_likeliest(node, logits);
      trees.push_back(proposal.tree());
    }

    std::vector<float> logits;
    std::vector<DraftTree> trees;
  };
  Speculation speculation{{.gates_by_entropy = true, .row_cost = 0}};
  auto& drafter = static_cast<Steady&>(*speculation.drafters.emplace_back(std::make_unique<Steady>()));
  drafter.logits = logits;
  Speculating fake(std::move(speculation));
  fake.run({.prompt = {1}, .sampling = {.temperature = 0}, .max_tokens = 30});
  const DraftTree& tree = drafter.trees.front();
  return {tree[tree.size() - 1].depth, tree.size() - 1};
}

TEST(Speculation, CanGoDeepOrWideByEntropy) {
  EXPECT_EQ(gated_tree({0, 9}), std::pair(8, 8));
  EXPECT_EQ(gated_tree({0, 0}), std::pair(4, 30));
  EXPECT_EQ(gated_tree(std::vector<float>(20)), std::pair(1, 4));
}

TEST(Logits, GiveTheirEntropy) {
  Logits logits;
  logits.assign(std::vector{std::log(4.0F), std::log(2.0F), 0.0F, 0.0F, -INFINITY});
  EXPECT_NEAR(logits.spread().mass, 2, 1e-5);
  EXPECT_NEAR(logits.spread().entropy, 1.75 * std::log(2), 1e-5);
}

}  // namespace
}  // namespace turing
