#include <gmock/gmock.h>

#include <numeric>

#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "formats/checkpoint.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using Scores = std::vector<std::pair<Token, float>>;

// Each request's tokens and log-probabilities, from a quantised model on the real kernels.
std::vector<Scores> serve(const std::vector<Request>& requests, int threads, const StepLimits& limits,
                          int pages) {
  const TemporaryFolder folder;
  const auto checkpoint = open_checkpoint(folder.write("tiny.gguf", tiny_gguf({ElementType::kQ4_0}).bytes()));
  const auto backend = make_cpu_backend(threads);
  const auto model = load_model(*checkpoint, *backend);
  const FakeTokenizer tokenizer;
  Engine engine(*model, *backend, tokenizer, limits, pages);
  for (const Request& request : requests) engine.submit(request);
  std::vector<Scores> replies(requests.size());
  while (!engine.idle()) {
    for (const Event& event : engine.step()) {
      if (const auto* sampled = event.as<Sampled>())
        replies[event.request].emplace_back(sampled->token, sampled->score->logprob);
    }
  }
  return replies;
}

TEST(SameReply, AloneInCompanyAfterPreemptionAndFromTheCache) {
  std::vector<Request> requests;
  for (int index = 0; index < 16; ++index) {
    std::vector<Token> prompt(3 + index * 11 % 50);
    std::iota(prompt.begin(), prompt.end(), index % 2);
    requests.push_back({.prompt = prompt, .sampling = {.seed = index}, .max_tokens = 50, .logprobs = 0});
  }
  const StepLimits one_by_one{.rows = 512, .sequences = 1, .outputs = 1, .context = 128};
  const auto cached = serve(requests, 1, one_by_one, 4);
  const auto together = serve(requests, 2, {.rows = 100, .sequences = 16, .outputs = 16, .context = 128}, 64);
  const auto preempted = serve(requests, 2, {.rows = 19, .sequences = 16, .outputs = 16, .context = 128}, 7);
  for (Request& request : requests) request.use_cache = false;
  const auto alone = serve(requests, 1, one_by_one, 4);
  EXPECT_THAT(alone, testing::Each(testing::SizeIs(50)));
  EXPECT_EQ(cached, alone);
  EXPECT_EQ(together, alone);
  EXPECT_EQ(preempted, alone);
}

}  // namespace
}  // namespace turing
