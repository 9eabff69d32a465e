#include "fit/referee.hpp"

#include <cmath>

#include "engine/fake_engine.hpp"
#include "fit/chats.hpp"
#include "fit/gsm8k.hpp"
#include "fit/needle.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

// Gives token 0 the probability `early` after up to ten tokens and `late` after more, and token 1 the rest.
Contender coin_contender(float early, float late, int& loads) {
  return {[=, &loads](FunctionRef<void(Engine&)> use) {
    FakeEngine fake;
    fake.model.predict = [=](auto history, auto logits) {
      const float p = history.size() <= 10 ? early : late;
      std::ranges::fill(logits, -INFINITY);
      logits[0] = 5 + std::log(p);
      logits[1] = 5 + std::log(1 - p);
    };
    ++loads;
    use(fake.engine);
  }};
}

TEST(Referee, MatchesTheClosedFormInAnyMemory) {
  // Of the 30 and 10 tokens that count, 10 are early.
  const Sample samples[] = {{std::vector<Token>(31)},
                            {std::vector<Token>(31), 15, std::vector<bool>(21, true)}};
  for (const auto& [rows, rounds] : {std::pair{40, 1}, {30, 2}, {7, 7}}) {
    int reference_loads = 0, loads = 0;
    Referee referee(samples, coin_contender(0.8F, 0.8F, reference_loads),
                    {FakeTokenizer::kSize, rows * FakeTokenizer::kSize * 2});
    const Contender contenders[] = {coin_contender(0.4F, 0.8F, loads), coin_contender(0.8F, 0.8F, loads)};
    for (int call = 0; call < 2; ++call) {
      const std::vector<Verdict> verdicts = referee.judge(contenders, [](double) {});
      EXPECT_NEAR(verdicts[0].perplexity, 1.25, 1e-5);
      EXPECT_EQ(verdicts[1].tokens, 40);
      EXPECT_NEAR(verdicts[1].perplexity, std::pow(0.4, -0.25) * std::pow(0.8, -0.75), 1e-5);
      EXPECT_NEAR(verdicts[1].kl_divergence, (0.8 * std::log(0.8 / 0.4) + 0.2 * std::log(0.2 / 0.6)) / 4,
                  1e-4);
      EXPECT_EQ(verdicts[1].top1_agreement, 0.75);
      EXPECT_EQ(verdicts[2].kl_divergence, 0);
    }
    EXPECT_EQ(loads, 4 * rounds);
    EXPECT_EQ(reference_loads, rounds == 1 ? 1 : 2 * rounds);
  }
}

TEST(Chats, FillTheirContextAndCountOnlyReplies) {
  FakeEngine fake;
  fake.model.predict = [](auto /*history*/, auto logits) {
    std::ranges::fill(logits, 0);
    logits['a'] = 1;
  };
  const auto prompt = [&](std::span<const std::string> turns) {
    std::string text;
    for (const std::string& turn : turns) text += turn;
    return Request{.prompt = fake.tokenizer.encode_prompt(text)};
  };
  const std::vector<Messages> exchanges{{"QQQQQ", "QQQQQ"}, {std::string(99, 'Q')}, {"QQQQQ"}, {"QQQQQ"}};
  const Sample chat = hold_chats(fake.engine, exchanges, {1, 72, 20, prompt}, [](double) {}).at(0);
  EXPECT_EQ(chat.tokens.size(), 72);
  EXPECT_EQ(chat.first_decoded, 5);
  EXPECT_EQ(chat.count(), 57);
  for (int position = 0; position < 72; ++position)
    EXPECT_EQ(chat.counts(position), chat.tokens[position] == 'a');
  EXPECT_FAILS(hold_chats(fake.engine, exchanges, {1, 20, 20, prompt}, [](double) {}),
               "no prompt leaves room");
}

TEST(Needles, LieAtTheirDepthsAndAreAskedForByName) {
  const FakeTokenizer tokenizer;
  const double depths[] = {1, 0, 0.5};
  const std::vector<Needle> needles = hide_needles(tokenizer, {}, 4000, depths, 1);
  for (const Needle& needle : needles) {
    const std::string prompt(needle.request.prompt.begin(), needle.request.prompt.end());
    EXPECT_NEAR(prompt.size() + *needle.request.max_tokens, 3960, 40);
    const size_t place = prompt.find(prompt.substr(prompt.rfind("The ")) + ' ' + needle.number);
    EXPECT_NEAR(static_cast<double>(place) / 4000, needle.depth, 0.08);
    EXPECT_TRUE(needle.is_found_in(" " + needle.number + ". 1"));
    EXPECT_FALSE(needle.is_found_in(needle.number + "1"));
    EXPECT_FALSE(needle.is_found_in("1 or " + needle.number));
  }
  EXPECT_NE(needles[0].number, hide_needles(tokenizer, {}, 4000, depths, 2)[0].number);
  EXPECT_FAILS(hide_needles(tokenizer, {}, 100, depths, 1), "but the context is 100");
  EXPECT_FAILS(hide_needles(tokenizer, std::vector<Token>(50), 4000, depths, 1), "has 50 tokens");
}

TEST(Gsm8k, FindsWhatASolutionComesTo) {
  EXPECT_THAT((std::vector{final_number("9 * 2 = <<9*2=18>>18\n#### 1,800"),
                           final_number("The Answer is $-2.50, in 3 days."), final_number("\\boxed{7} of 12"),
                           final_number("so 3,4 and 16-3."), final_number("The answer is none")}),
              ElementsAre(1800, -2.5, 7, 3, std::nullopt));
}

}  // namespace
}  // namespace turing
