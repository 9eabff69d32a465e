#include <random>

#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "engine/guesser.hpp"
#include "fit/pruning_fit.hpp"
#include "fit/pruning_mask.hpp"
#include "models/host_share.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_hybrid.hpp"

namespace turing {
namespace {

// Three segments of channels, which one, two and three threads each share out in their own way.
constexpr TinyModel kTiny{.type = ElementType::kQ4_0, .vocabulary = FakeTokenizer::kSize, .hidden = 608};

Chunk random_text(int count, unsigned seed) {
  std::mt19937 random(seed);
  Chunk text(count);
  for (Token& token : text) token = static_cast<Token>(random() % 256);
  return text;
}

Fitted fit(const Checkpoint& checkpoint, int threads = 1) {
  const Chunk chunks[] = {random_text(150, 1)};
  return fit_thresholds(checkpoint, chunks, make_cpu_backend(threads), "tiny", [](int, int) {});
}

Checkpoint pruned(Checkpoint checkpoint, const Fitted& fitted, double share = 0.4) {
  checkpoint.set_fitted(kThresholdsKind, [fitted] { return fitted; });
  checkpoint.set_modes({.sparsity = share});
  return checkpoint;
}

struct Scores {
  bool operator==(const Scores& other) const { return tokens == other.tokens && logprobs == other.logprobs; }

  Chunk tokens;
  std::vector<float> logprobs;  // of what was scored, and then of the reply
  Usage usage;
};

struct Served {
  explicit Served(const Checkpoint& checkpoint, int threads = 1, int rows = 64, int pages = 32,
                  Speculation speculation = {})
      : backend(make_cpu_backend(threads)),
        model(load_model(checkpoint, *backend)),
        engine(*model, *backend, tokenizer, {rows, 3, rows, 160},
               {pages, 0, model->info().state_bytes > 0 ? 8 : 0}, {.expected_reply_tokens = 1},
               steady_seconds, std::move(speculation)) {}

  std::vector<Scores> answer(const std::vector<Request>& requests) {
    std::map<RequestId, size_t> places;
    for (size_t place = 0; const Request& request : requests) places[engine.submit(request)] = place++;
    std::vector<Scores> answers(requests.size());
    while (!engine.idle()) {
      for (const Event& event : engine.step()) {
        Scores& answer = answers[places.at(event.request)];
        if (const auto* scored = event.as<Scored>()) answer.logprobs.push_back(scored->score.logprob);
        if (const auto* finished = event.as<Finished>()) answer.usage = finished->usage;
        if (const auto* sampled = event.as<Sampled>()) {
          answer.tokens.push_back(sampled->token);
          answer.logprobs.push_back(sampled->score->logprob);
        }
      }
    }
    return answers;
  }

  Scores operator()(const Request& request) { return answer({request}).front(); }

  FakeTokenizer tokenizer;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  Engine engine;
};

Request ask(Chunk prompt, int tokens) {
  return {.prompt = std::move(prompt), .sampling = {.seed = 7}, .max_tokens = tokens, .logprobs = 0};
}

Chunk joined(Chunk first, const Chunk& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Pruned : public testing::Test {
 protected:
  Checkpoint open(const GgufWriter& gguf) {
    return *open_checkpoint(folder_.write(fmt::format("{}.gguf", files_++), gguf.bytes()));
  }

  TemporaryFolder folder_;
  int files_ = 0;
  const Checkpoint exact_ = open(tiny_gguf(kTiny));
  const Fitted fitted_ = fit(exact_);
  const Checkpoint sparse_ = pruned(exact_, fitted_);
  const Request request_ = ask(random_text(45, 2), 60);
};

TEST_F(Pruned, OneFitSkipsAnyShareOfOtherText) {
  const Chunk held_out[] = {random_text(150, 3)};
  for (const double share : {0.05, 0.25, 0.57})
    EXPECT_NEAR(measure_skipped_share(pruned(exact_, fitted_, share), held_out, make_cpu_backend(1)), share,
                0.025);
}

TEST_F(Pruned, TheFitDoesNotDependOnThreads) {
  const ModelInfo info = describe_model(exact_);
  const auto branches = feed_forwards_of(info);
  EXPECT_EQ(deal_cutoffs(read_sites(sparse_, branches), branches, 0.4),
            deal_cutoffs(read_sites(pruned(exact_, fit(exact_, 2)), branches), branches, 0.4));
}

TEST_F(Pruned, APromptIsDenseAndItsReplyIsNot) {
  const Scores dense = Served(exact_)(request_), sparse = Served(sparse_)(request_);
  EXPECT_EQ(sparse.logprobs[0], dense.logprobs[0]);
  EXPECT_NE(sparse.logprobs[1], dense.logprobs[1]);
}

TEST_F(Pruned, APromptCanBeScoredAsItWasDecoded) {
  Served served(sparse_);
  const Scores decoded = served(request_);
  Request scoring = ask(joined(request_.prompt, decoded.tokens), 0);
  scoring.score_prompt = true;
  scoring.first_scored = 45;
  EXPECT_NE(served(scoring).logprobs, decoded.logprobs);
  scoring.first_decoded = 45;
  EXPECT_EQ(served(scoring).logprobs, decoded.logprobs);
}

TEST_F(Pruned, TheBitsAreTheSameHoweverRowsAreComputed) {
  const std::vector<Request> requests{request_, ask(random_text(70, 4), 60), ask(random_text(3, 5), 90)};
  std::vector<Scores> alone;
  alone.reserve(requests.size());
  for (const Request& request : requests) alone.push_back(Served(sparse_)(request));
  EXPECT_EQ(Served(sparse_, 2, 7).answer(requests), alone);

  Served crowded(sparse_, 3, 64, 7);
  EXPECT_EQ(crowded.answer(requests), alone);
  EXPECT_GT(crowded.engine.load().preemptions, 0);

  const Scores drafted = Served(sparse_, 1, 64, 32, guessing({alone[0].tokens}, 1))(request_);
  EXPECT_EQ(drafted, alone[0]);
  EXPECT_GT(drafted.usage.accepted_tokens, 0);
}

TEST_F(Pruned, TheCacheHoldsAndServesOnlyDenseRows) {
  const Checkpoint hybrid = open(tiny_hybrid_gguf(kTiny));
  for (const Checkpoint& checkpoint : {sparse_, pruned(hybrid, fit(hybrid))}) {
    Served served(checkpoint);
    const Request first = ask(random_text(70, 6), 70);
    const Request next_turn = ask(joined(joined(first.prompt, served(first).tokens), {1, 2}), 4);
    const Scores resumed = served(next_turn);
    EXPECT_EQ(resumed, Served(checkpoint)(next_turn));
    EXPECT_THAT(resumed.usage.cached_tokens, testing::AnyOf(69, 70));

    Request early = next_turn;
    early.first_decoded = 20;
    EXPECT_EQ(served(early), Served(checkpoint)(early));
  }
}

TEST_F(Pruned, TheSecondCopyIsCounted) {
  const ModelInfo dense = describe_model(exact_), sparse = describe_model(sparse_);
  // Outputs are padded to 640 and 128, and 32 weights take 18 bytes.
  EXPECT_EQ(sparse.column_bytes, kTiny.layers * (2 * 640 * 64 + 128 * 608) / 32 * 18);
  EXPECT_EQ(sparse.weight_bytes, dense.weight_bytes + sparse.column_bytes);
  EXPECT_NEAR(dense.step_bytes - sparse.step_bytes,
              kTiny.layers * 3 * 608 * 2 * 18 - 0.6 * sparse.column_bytes, 8);
}

TEST_F(Pruned, WhatCannotWorkIsRefusedByName) {
  EXPECT_FAILS(describe_model(pruned(exact_, fitted_, 0.58)), "must be from 0 to 0.57");
  Checkpoint unfitted = exact_;
  unfitted.set_modes({.sparsity = 0.4});
  EXPECT_FAILS(describe_model(unfitted), "turing calibrate MODEL -o X.tgate --sparsity");

  TinyModel other = kTiny;
  other.seed = 1;
  EXPECT_FAILS(describe_model(pruned(open(tiny_gguf(other)), fitted_)), "was made for tiny");
  EXPECT_FAILS(fit(open(tiny_gguf({.experts = 4}))), "a mixture of experts");
  EXPECT_FAILS(fit(open(tiny_gguf({.hidden = 100}))), "not multiples of 32");

  Fitted damaged = fitted_;
  damaged.entries["1.hidden.sensitivity"] = std::vector{-1.0F};
  EXPECT_FAILS(describe_model(pruned(exact_, damaged)), "is damaged");

  const ModelInfo info = describe_model(sparse_);
  EXPECT_FAILS(load_split_model(sparse_, *make_cpu_backend(1), MovableMatrices(info).share(1)),
               "every layer on the GPU");
}

TEST_F(Pruned, AMaskDropsWholeTiles) {
  const Chunk chunks[] = {random_text(40, 1)};
  const auto mask = [&](double share) {
    return mask_channels(exact_, chunks, make_cpu_backend(1), share, [](int) {});
  };
  const Checkpoint masked = mask(0.25);
  EXPECT_EQ(describe_model(exact_).parameters - describe_model(masked).parameters,
            kTiny.layers * 3 * 160 * 64);
  EXPECT_EQ(Served(masked)(request_).tokens.size(), 60);
  EXPECT_FAILS(describe_model(pruned(masked, fitted_)), "but this model has 448");
  EXPECT_FAILS(mask(0.01), "tiles of 32");
  EXPECT_FAILS(mask(0.6), "at most 0.57");
}

}  // namespace
}  // namespace turing
