#include "engine/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "support/errors.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

std::vector<Token> sample(const std::vector<float>& row, const Sampling& options, int count,
                          const std::vector<Token>& prompt = {}) {
  Sampler sampler(options, prompt);
  Logits logits;
  std::vector<Token> tokens(count);
  for (int position = 0; position < count; ++position) {
    logits.assign(row);
    tokens[position] = choose(logits, sampler.draw_at(position));
    sampler.accept(tokens[position]);
  }
  return tokens;
}

std::set<Token> support(const std::vector<float>& row, Sampling options) {
  options.seed = 1;
  const std::vector<Token> tokens = sample(row, options, 300);
  return {tokens.begin(), tokens.end()};
}

TEST(Logits, AgreeWithSortingAndSummingAtEverySize) {
  std::mt19937 random(1);
  Logits logits;
  for (const int size : {5000, 1, 7, 128, 129, 1000}) {
    std::vector<float> row(size);
    for (float& logit : row) logit = static_cast<float>(random() % 400) / 10 - 50;  // with many ties
    std::vector<Token> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Token a, Token b) { return row[a] > row[b]; });
    logits.assign(row);
    EXPECT_EQ(logits.likeliest(), order[0]);
    for (const int count : {1, std::min(5, size), std::min(100, size), size}) {
      EXPECT_EQ(logits.likeliest(count), std::vector(order.begin(), order.begin() + count));
      const float floor = row[order[count - 1]];
      double mass = 0;
      for (const double logit : row) mass += logit >= floor ? std::exp((logit - row[order[0]]) / 0.7) : 0;
      EXPECT_NEAR(logits.mass(logits.floor_of_top(count), 0.7F) / mass, 1, 1e-6);
    }
  }
}

TEST(Sampler, TheRepetitionPenaltyForgetsWhatLeavesItsWindow) {
  const auto reply = [](std::optional<int> window) {
    return sample({4, 3, 2, 1}, {.repetition_penalty = 10, .repetition_window = window, .temperature = 0}, 5,
                  {1, 2, 0});
  };
  EXPECT_THAT(reply(std::nullopt), ElementsAre(3, 0, 0, 0, 0));
  EXPECT_THAT(reply(2), ElementsAre(1, 2, 0, 1, 2));
  EXPECT_THAT(reply(0), ElementsAre(0, 0, 0, 0, 0));
}

TEST(Logits, RefuseWhatIsNoDistribution) {
  Logits logits;
  for (const int token : {0, 131, 299}) {
    for (const float bad : {std::nanf(""), INFINITY}) {
      std::vector<float> row(300);
      row[token] = bad;
      EXPECT_FAILS(logits.assign(row), "the model's logits hold NaN or infinity");
    }
  }
  EXPECT_FAILS(sample({1, 2}, {{{0, -INFINITY}, {1, -INFINITY}}}, 1),
               "logit_bias and penalties, the logits rule out");
}

TEST(Sampler, PenaltiesCountTheReplyButRepetitionThePromptToo) {
  const std::vector<float> row{3, 2.5F, 0.75F};
  EXPECT_THAT(sample(row, {.presence_penalty = 2, .temperature = 0}, 4, {0}), ElementsAre(0, 1, 0, 0));
  EXPECT_THAT(sample(row, {.frequency_penalty = 2, .temperature = 0}, 5, {0}), ElementsAre(0, 1, 0, 2, 1));
  EXPECT_THAT(sample(row, {.repetition_penalty = 5, .temperature = 0}, 4, {0}), ElementsAre(1, 2, 0, 0));
  EXPECT_THAT(sample({-1, -1.5F}, {.repetition_penalty = 2, .temperature = 0}, 2, {0}), ElementsAre(1, 0));
}

TEST(Sampler, ExtremeSettingsStillChooseSoundly) {
  const std::vector<float> row{1, 2, -INFINITY, 0};
  for (const Sampling& options :
       {Sampling{.temperature = 1e-44F}, {.top_k = 1}, {.top_p = 0}, {.min_p = 1}}) {
    EXPECT_THAT(support(row, options), ElementsAre(1));
  }
  EXPECT_THAT(support(row, {.temperature = 3e38F}), ElementsAre(0, 1, 3));
  EXPECT_THAT(support(row, {.top_k = 1000}), ElementsAre(0, 1, 3));
  EXPECT_THAT(support(row, {{{1, -INFINITY}}}), ElementsAre(0, 3));
}

TEST(Sampler, FiltersKeepTokensThatTieWithTheLastOneKept) {
  EXPECT_THAT(support({2, 1, 1, 0}, {.top_k = 2}), ElementsAre(0, 1, 2));
  EXPECT_THAT(support({2, 1, 1, 0}, {.top_p = 0.6F}), ElementsAre(0, 1, 2));
}

TEST(Sampler, BanningATokenChangesOnlyTheDrawsThatChoseIt) {
  const std::vector<float> row(20);
  const std::vector<Token> free = sample(row, {.seed = 5}, 500);
  const std::vector<Token> banned = sample(row, {.logit_bias = {{7, -INFINITY}}, .seed = 5}, 500);
  EXPECT_THAT(free, testing::Contains(7));
  for (size_t draw = 0; draw < free.size(); ++draw) EXPECT_EQ(free[draw] != banned[draw], free[draw] == 7);
}

}  // namespace
}  // namespace turing
