#include <gmock/gmock.h>

#include <numeric>

#include "compute/cuda/gpu_backend.hpp"
#include "compute/reference/reference_backend.hpp"
#include "models/channel_thresholds.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

// Every other channel is always skipped and the rest never, so that no rounding changes which.
Site alternating(int channels) {
  Site site{std::vector<float>(channels), std::vector<float>(Site::kQuantiles), 1};
  for (int i = 0; i < channels; i += 2) site.lengths[i] = 1e12F;
  std::iota(site.quantiles.begin(), site.quantiles.end(), 0.0F);
  return site;
}

// A step of both kinds of row, and then lone rows of each kind, often enough that they are replayed.
std::vector<float> logits_on(Backend& backend, const Checkpoint& checkpoint) {
  const auto model = load_model(checkpoint, backend);
  model->reserve({4, 1, 4, kPageTokens}, 1);
  std::array<int32_t, 10> numbers{};
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::span<const int32_t> counting = numbers;
  std::vector<float> logits;
  for (int first = 0, count = 4; first < std::ssize(numbers); first += std::exchange(count, 1)) {
    const SequenceRows sequence[] = {{0, count, 0}};
    const auto places = counting.subspan(first, count);
    Batch batch{
        places, places, places, sequence, counting.first(1), counting.subspan(count / 4, 1 + count / 4)};
    if (first % 2 == 0) {
      batch.pruned_rows = counting.subspan(count / 2, 1 + count / 4);
      batch.pruned_outputs = counting.subspan(count / 4, 1);
    }
    const Rows rows = model->forward(batch, {});
    logits.resize(logits.size() + rows.size());
    backend.download(std::span(logits).last(rows.size()), rows.data);
  }
  return logits;
}

TEST(PrunedModel, AgreesWithTheReferenceInMixedAndReplayedSteps) {
  const TinyModel tiny{.type = ElementType::kQ4_0};
  const TemporaryFolder folder;
  const auto checkpoint = open_checkpoint(folder.write("tiny.gguf", tiny_gguf(tiny).bytes()));
  const Site inputs = alternating(tiny.width), hidden = alternating(tiny.hidden);
  Fitted fitted = store_sites(std::array{inputs, hidden, inputs, hidden});
  fitted.sign(*checkpoint, "tiny", "model.embed_tokens.weight");
  checkpoint->set_fitted(kThresholdsKind, [&] { return Fitted(fitted); });
  checkpoint->set_modes({.sparsity = 0.4});
  EXPECT_THAT(
      logits_on(*cuda::make_gpu_backend(), *checkpoint),
      testing::Pointwise(testing::FloatNear(0.03F), logits_on(*make_reference_backend(), *checkpoint)));
}

}  // namespace
}  // namespace turing
