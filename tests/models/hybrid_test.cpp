#include <gtest/gtest.h>

#include <numeric>

#include "compute/cpu/cpu_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_hybrid.hpp"

namespace turing {
namespace {

using Floats = std::vector<float>;

constexpr TinyModel kHybrid{.type = ElementType::kQ4_0, .layers = 3};

Prompt prompt_of(int length) {
  Prompt prompt(length);
  for (int i = 0; i < length; ++i) prompt[i] = (i * i + length) % kHybrid.vocabulary;
  return prompt;
}

class Hybrid : public testing::Test {
 protected:
  std::vector<Floats> run(int threads, int chunk, const std::vector<Prompt>& prompts) {
    const auto backend = make_cpu_backend(threads);
    return run_prompts(*load_model(*checkpoint_, *backend), *backend, prompts, chunk);
  }

  TemporaryFolder folder_;
  std::unique_ptr<Checkpoint> checkpoint_ =
      open_checkpoint(folder_.write("tiny.gguf", tiny_hybrid_gguf(kHybrid).bytes()));
};

TEST_F(Hybrid, HasTheSameBitsWhateverTheThreadsChunksAndCompanions) {
  const Prompt prompt = prompt_of(300);
  const Floats expected = run(1, 300, {prompt})[0];
  ASSERT_GT(std::ranges::max(expected) - std::ranges::min(expected), 5);
  for (const int threads : {2, 3, 7}) EXPECT_TRUE(run(threads, 300, {prompt})[0] == expected) << threads;
  for (const int chunk : {1, 2, 5, 32, 77}) EXPECT_TRUE(run(2, chunk, {prompt})[0] == expected) << chunk;
  for (const int chunk : {1, 45})
    EXPECT_TRUE(run(2, chunk, {prompt_of(100), prompt, prompt_of(7), prompt_of(310)})[1] == expected)
        << chunk;
}

TEST_F(Hybrid, GoesOnFromACopyOfItsState) {
  const auto backend = make_cpu_backend(2);
  const auto model = load_model(*checkpoint_, *backend);
  model->reserve({kPageTokens, 1, 1, kPageTokens}, {1, 0, 3});
  const Prompt prompt = prompt_of(kPageTokens);
  const auto step = [&](int first, int count, int32_t slot) {
    std::vector<int32_t> positions(count);
    std::iota(positions.begin(), positions.end(), first);
    const SequenceRows sequences[] = {{0, count, 0}};
    const int32_t pages[] = {0}, outputs[] = {count - 1};
    Batch batch{std::span(prompt).subspan(first, count), positions, positions, sequences, pages, outputs};
    batch.states = {&slot, 1};
    Floats logits(kHybrid.vocabulary);
    backend->download(logits, model->forward(batch, {}).data);
    return logits;
  };
  step(0, 20, 1);
  model->copy_page(PageKind::kState, 1, 2);
  const Floats expected = step(20, 1, 1);
  EXPECT_TRUE(step(20, 1, 2) == expected);
  EXPECT_FALSE(step(20, 1, 0) == expected);
}

}  // namespace
}  // namespace turing
