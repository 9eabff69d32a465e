#include <gmock/gmock.h>

#include <atomic>
#include <random>

#include "base/error.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "compute/experts.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

constexpr TinyModel kMixture{.type = ElementType::kQ4_0, .layers = 3, .experts = 16, .chosen = 4};

// Calls a function after each of another model's steps.
class Watched final : public Model {
 public:
  Watched(Model& inner, std::function<void()> after) : inner_(inner), after_(std::move(after)) {}

  const ModelInfo& info() const override { return inner_.info(); }
  Rows hidden() const override { return inner_.hidden(); }
  void settle(const Batch& batch, int first_row) override { inner_.settle(batch, first_row); }
  void reserve(const StepLimits& limits, PageCounts pages) override { inner_.reserve(limits, pages); }
  ImageEncoder* image_encoder() override { return nullptr; }
  void copy_page(PageKind, int, int) override {}
  void for_each_paged(PageKind, FunctionRef<void(Paged&)>) override {}
  Rows forward(const Batch& batch, std::span<const ImageRows> images) override {
    const Rows rows = inner_.forward(batch, images);
    after_();
    return rows;
  }

 private:
  Model& inner_;
  std::function<void()> after_;
};

class CachedExperts : public testing::Test {
 protected:
  struct Run {
    int slots = 0;  // 0 keeps all resident
    bool prefetches = true;
    int threads = 2;
    int chunk = 1;
    std::function<void(Experts&)> after_step = [](Experts&) {};
  };

  std::vector<std::vector<float>> run(const Run& how, const std::vector<Prompt>& prompts) {
    const auto backend = make_cpu_backend(how.threads);
    if (how.slots > 0) backend->experts().use_cache({how.slots * slot_bytes_, how.prefetches});
    const auto model = load_model(*checkpoint_, *backend);
    Watched watched(*model, [&] { how.after_step(backend->experts()); });
    auto logits = run_prompts(watched, *backend, prompts, how.chunk);
    usage_ = backend->experts().usage();
    return logits;
  }

  TemporaryFolder folder_;
  std::unique_ptr<Checkpoint> checkpoint_ =
      open_checkpoint(folder_.write("tiny.gguf", tiny_gguf(kMixture).bytes()));
  int64_t slot_bytes_ = describe_model(*checkpoint_).experts.largest_bytes;
  Prompt prompt_ = random_prompt(130);
  std::vector<float> expected_ = run({.threads = 1, .chunk = 130}, {prompt_})[0];
  ExpertUsage usage_;
};

TEST_F(CachedExperts, ResidentOnesGiveTheSameBitsWhateverTheThreadsChunksAndCompanions) {
  for (const int chunk : {1, 7, 130}) {
    EXPECT_TRUE(run({.threads = 3, .chunk = chunk}, {prompt_})[0] == expected_) << chunk;
    EXPECT_TRUE(run({.chunk = chunk}, {random_prompt(50), prompt_, random_prompt(400)})[1] == expected_)
        << chunk;
  }
}

TEST_F(CachedExperts, GiveTheSameBitsAtEverySize) {
  int64_t fewer_hits = -1;
  for (const int slots : {3, 7, 12, 24, 40, 48}) {
    EXPECT_TRUE(run({.slots = slots, .chunk = 33}, {prompt_})[0] == expected_) << slots;
    EXPECT_TRUE(run({.slots = slots}, {prompt_})[0] == expected_) << slots;
    EXPECT_GT(usage_.decoding.prefetched, 0);
    EXPECT_TRUE(run({.slots = slots, .prefetches = false}, {prompt_})[0] == expected_) << slots;
    EXPECT_EQ(usage_.decoding.total(), 130 * kMixture.layers * kMixture.chosen);
    EXPECT_EQ(usage_.fetched_bytes, usage_.decoding.misses * slot_bytes_);
    EXPECT_GT(usage_.decoding.hits, std::exchange(fewer_hits, usage_.decoding.hits));
  }
  EXPECT_LE(usage_.decoding.misses, 48);
}

TEST_F(CachedExperts, GiveTheSameBitsWhileTheSizeMoves) {
  std::mt19937 random(1);
  const auto resize = [&](Experts& experts) {
    const auto bytes = static_cast<int64_t>(3 + random() % 46) * slot_bytes_;
    experts.resize_cache(bytes);
    EXPECT_EQ(experts.usage().cache_bytes, bytes);
  };
  for (const int chunk : {1, 9})
    EXPECT_TRUE(run({.slots = 48, .chunk = chunk, .after_step = resize}, {prompt_})[0] == expected_);
}

TEST_F(CachedExperts, AFailedReadSpoilsOnlyTheRowsThatChoseThatExpert) {
  std::atomic<bool> is_broken = true;
  CheckpointContents contents{.settings = checkpoint_->settings(), .tensors = checkpoint_->tensors()};
  Tensor& tensor = contents.tensors.at("model.layers.0.mlp.experts.5.up_proj.weight");
  tensor.gather = [&, sound = tensor.matrix()] {
    MatrixSource source = sound;
    if (is_broken) source.read = [](int, int, std::byte*) { fail("a bad sector"); };
    return source;
  };
  checkpoint_ = std::make_unique<Checkpoint>(std::move(contents), nullptr);

  std::vector<Prompt> prompts(20);
  for (Token token = 0; Prompt & prompt : prompts) prompt = {token++};
  std::vector<bool> failed(prompts.size());
  const auto note = [&](Experts& experts) {
    for (const auto& [row, message] : experts.take_failures()) {
      EXPECT_EQ(message, "a bad sector");
      failed[row] = true;
    }
  };
  const auto spoilt = run({.slots = 12, .after_step = note}, prompts);
  is_broken = false;
  const auto sound = run({}, prompts);
  EXPECT_THAT(std::ranges::count(failed, true), testing::AllOf(testing::Gt(0), testing::Lt(20)));
  for (size_t row = 0; row < prompts.size(); ++row) EXPECT_EQ(spoilt[row] != sound[row], failed[row]) << row;
}

}  // namespace
}  // namespace turing
