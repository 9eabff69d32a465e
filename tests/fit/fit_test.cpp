#include <cmath>
#include <limits>

#include "engine/fake_engine.hpp"
#include "fit/drafter/corpus.hpp"
#include "fit/perplexity.hpp"
#include "fit/speed.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

// Gives token 0 the probability `p`, and token 1 the rest.
FakeModel::Predict coin(float p) {
  return [p](auto /*history*/, auto logits) {
    std::fill(logits.begin(), logits.end(), -std::numeric_limits<float>::infinity());
    logits[0] = 5 + std::log(p);
    logits[1] = 5 + std::log(1 - p);
  };
}

TEST(Chunks, CoverTheTextAndEachOpensTheSameWay) {
  const Chunk text{1, 2, 3, 4, 5}, none, opening{9};
  EXPECT_THAT(cut_chunks(text, opening, 3, 9), ElementsAre(Chunk{9, 1, 2}, Chunk{9, 3, 4}, Chunk{9, 5}));
  EXPECT_THAT(cut_chunks(text, none, 2, 9), ElementsAre(Chunk{1, 2}, Chunk{3, 4}));
  EXPECT_THAT(cut_chunks(text, none, 3, 1), ElementsAre(Chunk{1, 2, 3}));
  EXPECT_FAILS(cut_chunks(opening, none, 3, 1), "too short");
}

TEST(Evaluation, MatchesTheClosedFormForTwoCoins) {
  FakeEngine model, baseline;
  baseline.model.predict = coin(0.8F);
  model.model.predict = [](auto history, auto logits) {
    coin(history.size() <= 10 ? 0.4F : 0.8F)(history, logits);
  };
  const Chunk chunks[] = {Chunk(41, 0), Chunk(41, 0)};
  const Evaluation result = evaluate(model.engine, &baseline.engine, chunks, [](int) {});
  EXPECT_EQ(result.tokens, 80);
  EXPECT_NEAR(result.perplexity, std::pow(0.4, -0.25) * std::pow(0.8, -0.75), 1e-5);
  EXPECT_NEAR(result.comparison->baseline_perplexity, 1.25, 1e-5);
  EXPECT_NEAR(result.comparison->kl_divergence, (0.8 * std::log(0.8 / 0.4) + 0.2 * std::log(0.2 / 0.6)) / 4,
              1e-6);
  EXPECT_EQ(result.comparison->top1_agreement, 0.75);
}

TEST(Speed, EveryPrefillComputesItsWholePrompt) {
  FakeEngine fake;
  for (int repeat = 0; repeat < 2; ++repeat) time_prefill(fake.engine, FakeTokenizer::kSize, 20);
  EXPECT_THAT(fake.model.step_rows, ElementsAre(16, 4, 16, 4));
}

TEST(Speed, EveryTimedStepDecodesAllSequences) {
  for (const int sequences : {1, 2, 4, 16}) {
    for (int depth = 0; depth < 50; ++depth) {
      const DecodeLoad load{sequences, depth, 5};
      const int context = load.context(16);
      FakeEngine fake({16, sequences, sequences, context}, sequences * pages_for(context));
      fake.model.predict = [](auto /*history*/, auto /*logits*/) {};
      time_decode(fake.engine, FakeTokenizer::kSize, load);
      EXPECT_THAT(std::span(fake.model.step_rows).last(5), testing::Each(sequences)) << depth;
      EXPECT_TRUE(fake.engine.idle());
    }
  }
}

TEST(Speed, ShortSequencesDecodeTogetherInACacheOfOneContext) {
  FakeEngine fake({16, 4, 4, 256}, pages_for(256));
  time_decode(fake.engine, FakeTokenizer::kSize, {4, 0, 5});
  EXPECT_THAT(std::span(fake.model.step_rows).last(5), testing::Each(4));
}

TEST(Speed, RefusesSequencesThatCannotRunTogether) {
  FakeEngine fake;
  EXPECT_FAILS(time_decode(fake.engine, FakeTokenizer::kSize, {4, 120, 5}), "memory holds 16");
}

// Counts from its prompt's length up to `period`, and again. Its hidden states are its logits.
class Counter final : public Model {
 public:
  explicit Counter(int period) {
    info_.width = info_.vocabulary;
    inner_.predict = [period](auto history, auto logits) { logits[history.size() % period] = 30; };
  }

  drafter::Corpus write(int sequences, Token end = 99) {
    const auto prompt = [&](std::span<const std::string> turns, bool) {
      return Request{.prompt = tokenizer_.encode_prompt(turns.back()), .end_tokens = {end}};
    };
    const drafter::Author author{*this, *backend_, tokenizer_, {64, sequences, 8, 512}, {64}, {},
                                 {},    true,      prompt};
    return drafter::write_corpus(author, {2, 1}, [](double) {});
  }

  const ModelInfo& info() const override { return info_; }
  void reserve(const StepLimits& limits, PageCounts pages) override { inner_.reserve(limits, pages); }
  Rows forward(const Batch& batch, std::span<const ImageRows> images) override {
    return logits_ = inner_.forward(batch, images);
  }
  Rows hidden() const override { return logits_; }
  void settle(const Batch& /*batch*/, int /*first_row*/) override {}
  ImageEncoder* image_encoder() override { return nullptr; }
  void copy_page(PageKind kind, int from, int to) override { inner_.copy_page(kind, from, to); }
  void for_each_paged(PageKind /*kind*/, FunctionRef<void(Paged&)> /*visit*/) override {}

 private:
  FakeModel inner_;
  ModelInfo info_ = inner_.info();
  FakeTokenizer tokenizer_;
  std::unique_ptr<Backend> backend_ = make_reference_backend();
  Rows logits_;
};

TEST(Corpus, KeepsEachTokenWithTheStateThatPredictedItAndCutsLoops) {
  const drafter::Corpus corpus = Counter(30).write(3), alone = Counter(30).write(1);
  EXPECT_TRUE(std::ranges::equal(corpus.training, alone.training, {}, &drafter::Passage::tokens,
                                 &drafter::Passage::tokens));
  EXPECT_EQ(corpus.held_out.front().reply_size(), 30);
  std::vector<float> hidden(FakeTokenizer::kSize);
  for (const drafter::Passage& passage : corpus.training) {
    for (int index = 0; index + 1 < passage.reply_size(); ++index) {
      passage.read_hidden(index, hidden);
      ASSERT_NEAR(hidden[passage.reply(index)], std::sqrt(hidden.size()), 0.01);
      ASSERT_EQ(passage.predictions[index][0].token, passage.reply(index));
    }
  }
  EXPECT_FAILS(Counter(1).write(3, 0), "no text to fit");
}

}  // namespace
}  // namespace turing
