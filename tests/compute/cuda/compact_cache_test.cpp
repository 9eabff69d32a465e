// Whole requests with a coded cache or an attention budget, on the emulator and on a GPU where there is one.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "engine/fake_engine.hpp"
#include "formats/checkpoint.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

constexpr int kPrompt = 158;  // the reply closes a page

class TinyEngine {
 public:
  TinyEngine(std::unique_ptr<Backend> backend, const Modes& modes, int rows)
      : backend_(std::move(backend)),
        model_(load(modes)),
        engine_(*model_, *backend_, tokenizer_,
                {.rows = rows, .sequences = 1, .outputs = rows, .context = 192},
                {12, model_->info().has_exact_ends ? 12 : 0}) {}

  Outcome run(bool scores_prompt) {
    Request request{.sampling = {.seed = 1}, .max_tokens = 4, .logprobs = 0};
    for (int i = 0; i < kPrompt; ++i) request.prompt.push_back(1 + i * i % 199);
    request.score_prompt = scores_prompt;
    engine_.submit(std::move(request));
    Outcome outcome;
    while (!engine_.idle()) {
      for (const Event& event : engine_.step()) outcome.hear(event);
    }
    EXPECT_EQ(outcome.failure, "");
    EXPECT_EQ(engine_.load().damaged_pages, 0);
    return outcome;
  }

 private:
  std::unique_ptr<Model> load(const Modes& modes) {
    const GgufWriter gguf = tiny_gguf({.layers = 1, .query_heads = 2, .key_heads = 1, .head_width = 64});
    const auto checkpoint = open_checkpoint(folder_.write("tiny.gguf", gguf.bytes()));
    checkpoint->set_modes(modes);
    return load_model(*checkpoint, *backend_);
  }

  TemporaryFolder folder_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  FakeTokenizer tokenizer_;
  Engine engine_;
};

// Of the log-probabilities of the prompt's last page, whose rows read codes and skip a page. A mean would
// rest on the rare row for which two pages nearly tie.
float median_gap(const Outcome& a, const Outcome& b) {
  std::vector<float> gaps;
  for (int i = 4 * kPageTokens; i < kPrompt - 1; ++i)
    gaps.push_back(std::abs(a.logprobs.at(i) - b.logprobs.at(i)));
  std::ranges::sort(gaps);
  return gaps[gaps.size() / 2];
}

class CompactCaches : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (make() == nullptr) GTEST_SKIP() << "no such device";
  }
  static std::unique_ptr<Backend> make() {
    return GetParam() == std::string_view("gpu") ? gpu_or_null() : cuda::make_gpu_backend();
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, CompactCaches, testing::Values("emulated", "gpu"),
                         [](const auto& test) { return test.param; });

const Modes kModes[] = {{"q8"}, {kExactKv, 128}, {"q8", 128}};

TEST_P(CompactCaches, ScoreAPromptAsTheCpuDoes) {
  const Outcome exact = TinyEngine(make_cpu_backend(1), {}, 64).run(true);
  for (const Modes& modes : kModes) {
    const Outcome expected = TinyEngine(make_cpu_backend(1), modes, 64).run(true);
    const float gap = median_gap(TinyEngine(make(), modes, 64).run(true), expected);
    // Each device rounds to 8 bits in its own way, which costs about 0.01.
    EXPECT_LT(gap, 0.03) << modes.kv << ' ' << modes.attention_budget;
    if (modes.attention_budget > 0) {
      EXPECT_LT(gap, median_gap(exact, expected) / 4);
    }
  }
}

TEST_P(CompactCaches, GiveTheSameBitsInAnySmallStepsAndFromTheCache) {
  TinyEngine engine(make(), kModes[2], 32);
  const Outcome first = engine.run(false), again = engine.run(false);
  EXPECT_GE(again.finished.value_or(Finished{}).usage.cached_tokens, 4 * kPageTokens);
  EXPECT_THAT(first.logprobs, testing::SizeIs(4));
  EXPECT_EQ(again.logprobs, first.logprobs);
  EXPECT_EQ(TinyEngine(make(), kModes[2], 13).run(false).logprobs, first.logprobs);
}

}  // namespace
}  // namespace turing
