#include <gmock/gmock.h>

#include <numeric>

#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "engine/guesser.hpp"
#include "fit/cache_fit.hpp"
#include "formats/checkpoint.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_compressing_model.hpp"
#include "support/tiny_hybrid.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

struct Served {
  std::vector<std::pair<std::vector<Token>, std::vector<float>>> replies;  // tokens and log-probabilities
  int cached_tokens = 0;
  int accepted_tokens = 0;
  int64_t preemptions = 0;
};

struct Subject {
  Subject(GgufWriter gguf, Modes modes = {}) : gguf(std::move(gguf)), modes(std::move(modes)) {}

  GgufWriter gguf;
  Modes modes;
};

void apply(const Modes& modes, Checkpoint& checkpoint) {
  if (modes.kv.starts_with("latent")) {
    std::vector<Chunk> text{Chunk(200)};
    std::iota(text[0].begin(), text[0].end(), 0);
    checkpoint.set_fitted(kCacheBasisKind, [fitted = fit_cache_basis(checkpoint, text, make_cpu_backend(1), 1,
                                                                     "tiny", [](int) {})] { return fitted; });
  }
  checkpoint.set_modes(modes);
}

// A quantised model on the real kernels. The requests arrive `steps_apart`.
Served serve(const std::vector<Request>& requests, int threads, const StepLimits& limits, PageCounts pages,
             int steps_apart = 0, const Subject& subject = tiny_gguf({.type = ElementType::kQ4_0}),
             Speculation speculation = {}) {
  const TemporaryFolder folder;
  const auto checkpoint = open_checkpoint(folder.write("tiny.gguf", subject.gguf.bytes()));
  apply(subject.modes, *checkpoint);
  const auto backend = make_cpu_backend(threads);
  const auto model = load_model(*checkpoint, *backend);
  const FakeTokenizer tokenizer;
  Engine engine(*model, *backend, tokenizer, limits, pages, {.expected_reply_tokens = 0}, steady_seconds,
                std::move(speculation));
  std::vector<Outcome> outcomes(requests.size());
  const auto step = [&] {
    for (const Event& event : engine.step()) outcomes[event.request].hear(event);
  };
  for (const Request& request : requests) {
    engine.submit(request);
    for (int count = 0; count < steps_apart; ++count) step();
  }
  while (!engine.idle()) step();
  Served served{.preemptions = engine.load().preemptions};
  for (const Outcome& outcome : outcomes) {
    EXPECT_EQ(outcome.tokens.size(), 50) << outcome.failure;
    served.replies.emplace_back(outcome.tokens, outcome.logprobs);
    served.cached_tokens += outcome.finished.value_or(Finished{}).usage.cached_tokens;
    served.accepted_tokens += outcome.finished.value_or(Finished{}).usage.accepted_tokens;
  }
  return served;
}

TEST(SameReply, AloneInCompanyAfterPreemptionAndFromTheCache) {
  std::vector<Request> requests;
  for (int index = 0; index < 16; ++index) {
    std::vector<Token> prompt(3 + index * 11 % 75);
    std::iota(prompt.begin(), prompt.end(), index % 2);
    requests.push_back({.prompt = prompt,
                        .sampling = {.seed = index},
                        .max_tokens = 50,
                        .logprobs = 0,
                        .score_prompt = index % 5 == 4});
  }
  const StepLimits one_by_one{.rows = 512, .sequences = 1, .outputs = 1, .context = 128};
  const Served cached = serve(requests, 1, one_by_one, 64);
  const Served together =
      serve(requests, 2, {.rows = 100, .sequences = 16, .outputs = 16, .context = 128}, 64);
  const Served short_of_pages =
      serve(requests, 2, {.rows = 19, .sequences = 16, .outputs = 16, .context = 128}, 7);
  for (int index = 0; index < 16; ++index) requests[index].lane = static_cast<Lane>(2 - index % 3);
  const Served in_lanes =
      serve(requests, 2, {.rows = 19, .sequences = 2, .outputs = 4, .context = 128}, 8, 20);
  for (Request& request : requests) request.use_cache = false;
  const Served alone = serve(requests, 1, one_by_one, 4);

  EXPECT_EQ(alone.cached_tokens, 0);
  EXPECT_GT(std::min(cached.cached_tokens, together.cached_tokens), 100);
  EXPECT_GT(std::min(short_of_pages.preemptions, in_lanes.preemptions), 0);
  for (const Served* served : {&cached, &together, &short_of_pages, &in_lanes})
    EXPECT_EQ(served->replies, alone.replies);
}

// `window` is the longest of the model's.
void expect_same_replies_as_windows_move(const Subject& subject, int window) {
  std::vector<Request> requests;
  for (int index = 0; index < 10; ++index) {
    std::vector<Token> prompt(110 + index * 37 % 130);
    std::iota(prompt.begin(), prompt.end(), index % 2);
    requests.push_back({.prompt = prompt,
                        .sampling = {.seed = index},
                        .max_tokens = 50,
                        .logprobs = 0,
                        .lane = static_cast<Lane>(2 - index % 3)});
  }
  const StepLimits limits{.rows = 30, .sequences = 2, .outputs = 2, .context = 300};
  const int reach = window_reach(window, limits.rows, subject.modes.kv != kExactKv);
  const Served roomy = serve(requests, 2, limits, {64, 64}, 20, subject);
  const Served tight = serve(requests, 2, limits, {64, 2 * reach}, 20, subject);
  for (Request& request : requests) request.use_cache = false;
  const Served keeping_all = serve(requests, 1, limits, 64, 100, subject);

  EXPECT_GT(roomy.cached_tokens, 500);
  EXPECT_LT(tight.cached_tokens, roomy.cached_tokens);
  EXPECT_GT(tight.preemptions, 0);
  EXPECT_EQ(roomy.replies, keeping_all.replies);
  EXPECT_EQ(tight.replies, keeping_all.replies);
}

TEST(SameReply, WhenWindowsGiveTheirPagesBack) {
  expect_same_replies_as_windows_move(tiny_gguf({.type = ElementType::kQ4_0, .window = 40, .gemma = true}),
                                      40);
}

// Prefixes end, and sequences are pre-empted, within chunks that are not yet pooled.
TEST(SameReply, WithCompressedAttention) {
  expect_same_replies_as_windows_move(tiny_compressing_gguf(), 128);
}

TEST(SameReply, WithACodedCache) {
  expect_same_replies_as_windows_move({tiny_gguf({.type = ElementType::kQ4_0}), {"latent-5x"}}, 32);
}

TEST(SameReply, WithACodedCacheAndABudgetBesideWindows) {
  expect_same_replies_as_windows_move(
      {tiny_gguf({.type = ElementType::kQ4_0, .window = 40, .gemma = true}), {"q8", 128}}, 40);
}

TEST(SameReply, WhenRecurrentStateResumesFromSnapshots) {
  std::vector<Request> requests;
  for (int index = 0; index < 10; ++index) {
    std::vector<Token> prompt(110 + index * 37 % 130);
    std::iota(prompt.begin(), prompt.end(), index % 2);
    requests.push_back({.prompt = prompt,
                        .sampling = {.seed = index},
                        .max_tokens = 50,
                        .logprobs = 0,
                        .lane = static_cast<Lane>(2 - index % 3),
                        .boundaries = {45, 96}});
  }
  const GgufWriter gguf = tiny_hybrid_gguf({.type = ElementType::kQ4_0});
  const StepLimits limits{.rows = 30, .sequences = 3, .outputs = 3, .context = 300};
  const Served roomy = serve(requests, 2, limits, {64, 0, 32}, 20, gguf);
  const Served tight = serve(requests, 2, limits, {64, 0, 3}, 20, gguf);
  for (Request& request : requests) request.use_cache = false;
  const Served alone = serve(requests, 1, limits, {64, 0, 1}, 100, gguf);

  EXPECT_GT(roomy.cached_tokens, 700);
  EXPECT_LT(tight.cached_tokens, roomy.cached_tokens);
  EXPECT_GT(tight.preemptions, 0);
  EXPECT_EQ(roomy.replies, alone.replies);
  EXPECT_EQ(tight.replies, alone.replies);
}

// Later prompts repeat earlier replies, so they read what drafts left in the cache.
void expect_same_replies_with_drafts(const Subject& subject, PageCounts pages) {
  const StepLimits limits{.rows = 40, .sequences = 3, .outputs = 32, .context = 300};
  std::vector<Request> requests;
  for (int index = 0; index < 4; ++index) {
    std::vector<Token> prompt(20 + index * 45);
    std::iota(prompt.begin(), prompt.end(), index);
    requests.push_back({.prompt = prompt,
                        .sampling = {.temperature = static_cast<float>(index % 2), .seed = index},
                        .max_tokens = 50,
                        .logprobs = 0});
  }
  for (int index = 0;
       const auto& [tokens, logprobs] : serve(requests, 1, limits, pages, 0, subject).replies) {
    Request next = requests[index++];
    next.prompt.insert(next.prompt.end(), tokens.begin(), tokens.end());
    requests.push_back(next);
  }
  const Served plain = serve(requests, 1, limits, pages, 0, subject);
  Guesser::Replies replies;
  for (size_t index = 0; index < requests.size(); ++index) replies.push_back(plain.replies[index].first);
  for (const int steps_apart : {6, 60}) {
    const Served drafted =
        serve(requests, 2, limits, pages, steps_apart, subject, guessing(replies, steps_apart));
    EXPECT_EQ(drafted.replies, plain.replies);
    EXPECT_GT(drafted.accepted_tokens, 100);
    EXPECT_GT(drafted.cached_tokens, 300);
  }
}

TEST(SameReply, WithTreesOfDrafts) {
  expect_same_replies_with_drafts(tiny_gguf({.type = ElementType::kQ4_0}), 64);
}

TEST(SameReply, WithTreesOfDraftsInWindows) {
  expect_same_replies_with_drafts(tiny_gguf({.type = ElementType::kQ4_0, .window = 40, .gemma = true}),
                                  {64, 64});
}

TEST(SameReply, WithTreesOfDraftsThatClosePages) {
  const GgufWriter gguf = tiny_gguf({.type = ElementType::kQ4_0});
  expect_same_replies_with_drafts({gguf, {"latent", 128}}, {64, 64});
  expect_same_replies_with_drafts({gguf, {.attention_budget = 128}}, 64);
}

TEST(SameReply, WithDraftsOverACodedCacheAndRecurrentState) {
  expect_same_replies_with_drafts({tiny_hybrid_gguf({.type = ElementType::kQ4_0}), {"latent"}}, {64, 64, 32});
}

TEST(SameReply, WithDraftsOverCompressedAttention) {
  expect_same_replies_with_drafts(tiny_compressing_gguf(), {64, 64});
}

TEST(SameReply, WithDraftsThatRecurrentStateTakesBack) {
  expect_same_replies_with_drafts(tiny_hybrid_gguf({.type = ElementType::kQ4_0}), {64, 0, 32});
}

}  // namespace
}  // namespace turing
