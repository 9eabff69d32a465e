#include <gmock/gmock.h>

#include "compute/cpu/cpu_backend.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "engine/parcels/transfer.hpp"
#include "formats/checkpoint.hpp"
#include "support/plain_cold_code.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_compressing_model.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

constexpr TinyModel kSmall{.query_heads = 2, .key_heads = 1, .head_width = 16};
constexpr TinyModel kWindowed{
    .query_heads = 2, .key_heads = 1, .head_width = 16, .window = 20, .gemma = true};

std::vector<Token> counting(int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 1);
  return tokens;
}

// Steps of up to 32 rows give the same bits whatever comes from the cache.
struct EmulatedEngine {
  explicit EmulatedEngine(const GgufWriter& gguf, PageCounts pages = 16,
                          std::unique_ptr<Backend> device = cuda::make_gpu_backend())
      : backend(std::move(device)),
        model(load_model(*open_checkpoint(folder.write("tiny.gguf", gguf.bytes())), *backend)),
        engine(*model, *backend, tokenizer, {.rows = 32, .sequences = 1, .outputs = 8, .context = 128}, pages,
               {.on_damage = [this](size_t count) { told += count; }}, steady_seconds,
               {{.row_cost = 0.05F}}) {}

  Outcome run(int prompt_tokens, int reply_tokens = 2, const Sampling& sampling = {.seed = 1}) {
    engine.submit(
        {.prompt = counting(prompt_tokens), .sampling = sampling, .max_tokens = reply_tokens, .logprobs = 0});
    Outcome outcome;
    while (!engine.idle()) {
      for (const Event& event : engine.step()) outcome.hear(event);
    }
    return outcome;
  }

  // In the exponent of the page's first number, in one layer. The emulator's memory is the host's.
  void flip_a_bit(PageKind kind, int page, int layer) {
    model->for_each_paged(kind, [&](const Paged& paged) {
      if (layer-- == 0) paged.bytes_of(page)[1] ^= std::byte{0x20};
    });
  }

  void expect_again(const Outcome& first, int cached_tokens, int damaged_pages) {
    const Usage usage = first.finished.value_or(Finished{}).usage;
    const Outcome again = run(usage.prompt_tokens, usage.reply_tokens);
    EXPECT_EQ(again.tokens, first.tokens);
    EXPECT_EQ(again.logprobs, first.logprobs);
    EXPECT_EQ(again.finished.value_or(Finished{}).usage.cached_tokens, cached_tokens);
    EXPECT_EQ(engine.load().damaged_pages, damaged_pages);
    EXPECT_EQ(told, damaged_pages);
  }

  TemporaryFolder folder;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  FakeTokenizer tokenizer;
  size_t told = 0;
  Engine engine;
};

TEST(PageChecks, ADamagedPageAndThoseBelowItAreComputedAgain) {
  for (const auto [page, layer] : {std::array{0, 1}, {1, 0}, {2, 1}}) {  // the last is part full
    EmulatedEngine gpu(tiny_gguf(kSmall));
    const Outcome first = gpu.run(70);
    gpu.flip_a_bit(PageKind::kFull, page, layer);
    gpu.expect_again(first, page * kPageTokens, 1);
    gpu.expect_again(first, 69, 1);
    EXPECT_EQ(gpu.engine.load().cached_pages, 3);
  }
}

TEST(PageChecks, AReplyDoesNotExchangeItsOwnPageForADamagedTwin) {
  EmulatedEngine gpu(tiny_gguf(kSmall));
  const Outcome first = gpu.run(32, 36);
  gpu.flip_a_bit(PageKind::kFull, 1, 0);
  gpu.expect_again(first, 31, 1);
}

TEST(PageChecks, CoverWindowedPages) {
  EmulatedEngine gpu(tiny_gguf(kWindowed), {16, 16});
  const Outcome first = gpu.run(70);
  gpu.flip_a_bit(PageKind::kWindowed, 1, 0);
  gpu.expect_again(first, 32, 1);
  gpu.expect_again(first, 69, 1);
}

TEST(PageChecks, CoverLatentEntries) {
  EmulatedEngine gpu(tiny_compressing_gguf());
  const Outcome first = gpu.run(5);
  gpu.flip_a_bit(PageKind::kFull, 0, 1);
  gpu.expect_again(first, 0, 1);
  gpu.expect_again(first, 4, 1);
}

TEST(PageChecks, FindNoDamageWherePagesAreSharedEvictedAndDraftedInto) {
  EmulatedEngine gpu(tiny_gguf(kWindowed), {5, 5});
  int cached = 0, rejected = 0;
  for (const int prompt : {40, 64, 20, 100, 40, 66}) {
    const Usage usage = gpu.run(prompt, 20, {.logit_bias = {{1, 100}, {2, 100}}, .seed = prompt})
                            .finished.value_or(Finished{})
                            .usage;
    cached += usage.cached_tokens;
    rejected += usage.drafted_tokens - usage.accepted_tokens;
  }
  EXPECT_GT(cached, 100);
  EXPECT_GT(rejected, 0);
  EXPECT_EQ(gpu.engine.load().damaged_pages, 0);
}

TEST(PageChecks, CoverPagesThatLeaveAndThatArrive) {
  EmulatedEngine gpu(tiny_gguf(kSmall)), other(tiny_gguf(kSmall));
  const ModelStamp stamp;
  const Outcome first = gpu.run(70);
  const std::string parcel = gpu.engine.cached_pages().take_out(counting(70), {stamp});
  other.engine.cached_pages().put_in(open_parcel(parcel), {stamp});
  other.flip_a_bit(PageKind::kFull, 2, 0);
  other.expect_again(first, 64, 1);
  gpu.flip_a_bit(PageKind::kFull, 1, 0);
  EXPECT_EQ(open_parcel(gpu.engine.cached_pages().take_out(counting(70), {stamp})).tokens, counting(32));
}

TEST(Parcels, HaveTheSameBytesOnTheGpuAndOnTheCpu) {
  const ModelStamp stamp;
  const ColdCode code = plain_cold_code(kWindowed);
  EmulatedEngine gpu(tiny_gguf(kWindowed), {16, 16}),
      cpu(tiny_gguf(kWindowed), {16, 16}, make_cpu_backend(1));
  gpu.run(100);
  const auto take = [&](EmulatedEngine& from, const ParcelTerms& terms) {
    return from.engine.cached_pages().take_out(counting(100), terms);
  };
  const std::string exact = take(gpu, {stamp}), cold = take(gpu, {stamp, &code});
  ASSERT_EQ(cpu.engine.cached_pages().put_in(open_parcel(exact), {stamp}), 100);
  EXPECT_TRUE(take(cpu, {stamp}) == exact);
  EXPECT_TRUE(take(cpu, {stamp, &code}) == cold);
  for (EmulatedEngine* each : {&gpu, &cpu})
    ASSERT_EQ(each->engine.cached_pages().put_in(open_parcel(cold), {stamp, &code, "", true}), 100);
  EXPECT_TRUE(take(cpu, {stamp, nullptr, "", true}) == take(gpu, {stamp, nullptr, "", true}));
}

}  // namespace
}  // namespace turing
