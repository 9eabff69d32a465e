#include <gmock/gmock.h>

#include <atomic>

#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "formats/checkpoint.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

TEST(ReadError, FailsOnlyTheRequestsThatNeededTheExpertAndLeavesNothingCached) {
  const TemporaryFolder folder;
  const auto sound = open_checkpoint(folder.write("tiny.gguf", tiny_gguf({.experts = 16}).bytes()));
  std::atomic<bool> is_broken = false;
  CheckpointContents contents{.settings = sound->settings(), .tensors = sound->tensors()};
  Tensor& tensor = contents.tensors.at("model.layers.0.mlp.experts.5.down_proj.weight");
  tensor.gather = [&, stored = tensor.matrix()] {
    MatrixSource source = stored;
    if (is_broken) source.read = [](int, int, std::byte*) { fail("a bad sector"); };
    return source;
  };
  const Checkpoint checkpoint(std::move(contents), nullptr);

  // Each list is the outcomes of the same requests, on one engine, as the disk fails or not.
  const auto serve = [&](const std::vector<bool>& failures) {
    constexpr int kRequests = 12;
    const SharedBudget budget{1 << 20};
    const auto backend = make_cpu_backend(2);
    backend->experts().use_cache({budget.bytes});
    const auto model = load_model(checkpoint, *backend);
    const FakeTokenizer tokenizer;
    Engine engine(*model, *backend, tokenizer, {64, kRequests, kRequests, 32}, 2 * kRequests);
    engine.share_memory(budget);
    std::vector<std::vector<Outcome>> rounds;
    for (const bool fails : failures) {
      is_broken = fails;
      std::vector<Outcome>& outcomes = rounds.emplace_back(kRequests);
      for (Token token = 0; token < kRequests; ++token)
        engine.submit(
            {.prompt = {token, token + 50, 7}, .sampling = {.seed = 1}, .max_tokens = 2, .logprobs = 0});
      while (!engine.idle()) {
        for (const Event& event : engine.step()) outcomes[event.request % kRequests].hear(event);
      }
    }
    return rounds;
  };
  const std::vector<Outcome> expected = serve({false})[0];
  const auto rounds = serve({true, false});

  size_t failed = 0;
  for (size_t index = 0; index < expected.size(); ++index) {
    if (const Outcome& first = rounds[0][index]; first.finished) {
      EXPECT_EQ(first.logprobs, expected[index].logprobs);
    } else {
      EXPECT_EQ(first.failure, "an expert could not be read: a bad sector");
      ++failed;
    }
    EXPECT_EQ(rounds[1][index].logprobs, expected[index].logprobs);
  }
  EXPECT_GT(failed, 0);
  EXPECT_LT(failed, expected.size());
}

}  // namespace
}  // namespace turing
