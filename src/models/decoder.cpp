#include "models/decoder.hpp"

#include <algorithm>

namespace turing {
namespace {

class DecoderModel final : public Model {
 public:
  DecoderModel(Decoder decoder, WeightStore weights, ModelInfo info, Backend& backend)
      : decoder_(std::move(decoder)),
        weights_(std::move(weights)),
        info_(std::move(info)),
        backend_(backend) {}

  const ModelInfo& info() const override { return info_; }

  void reserve(const StepLimits& limits, int pages) override {
    int block_width = 0;
    for (const auto& block : decoder_.blocks) {
      block->allocate_state(backend_, pages);
      block_width = std::max(block_width, block->scratch_width());
    }
    const size_t width = Scratch::footprint(info_.width);
    limits_ = limits;
    scratch_floats_ = limits.rows * (width + block_width) + limits.outputs * (2 * width);
    scratch_ = backend_.allocate(scratch_floats_);
    logits_ = backend_.allocate(static_cast<size_t>(std::max(limits.outputs, 1)) * info_.vocabulary);
    backend_.reserve(limits);
  }

  Rows forward(const Batch& batch) override {
    check(batch);
    const Rows logits{logits_->data(), static_cast<int>(batch.outputs.size()), info_.vocabulary};
    backend_.step(batch, [&](const Batch& on_device) { enqueue(on_device, logits); });
    return logits;
  }

  void copy_page(int from, int to) override {
    for (const auto& block : decoder_.blocks) block->copy_page(backend_, from, to);
  }

 private:
  void enqueue(const Batch& batch, Rows logits) {
    Scratch scratch(scratch_->data(), scratch_floats_);
    const Rows x = scratch.take(batch.rows(), info_.width);
    backend_.embed(x, *decoder_.vocabulary.embedding, batch.tokens, Write::kReplace);
    if (decoder_.positions != nullptr) backend_.embed(x, *decoder_.positions, batch.positions, Write::kAdd);

    const auto body = decoder_.blocks_for_every_row();
    for (const auto& block : body) block->add_to(x, backend_, batch, scratch);
    if (logits.count == 0) return;

    const Rows wanted = scratch.take(logits.count, info_.width);
    backend_.gather(wanted, x, batch.outputs);
    for (const auto& block : std::span(decoder_.blocks).subspan(body.size())) {
      block->add_to(wanted, backend_, batch, scratch);
    }
    const Projection head[] = {{{decoder_.vocabulary.head}, logits}};
    backend_.project({wanted, decoder_.final_norm, scratch.take(wanted.count, wanted.width)}, head);
  }

  // Kernels index tables by these numbers unchecked.
  void check(const Batch& batch) const {
    invariant(
        batch.rows() > 0 && batch.rows() <= limits_.rows && std::ssize(batch.outputs) <= limits_.outputs,
        "a step is within the limits that were reserved");
    for (const Token token : batch.tokens) {
      if (token < 0 || token >= info_.vocabulary)
        fail("token {} is outside the vocabulary of {}", token, info_.vocabulary);
    }
    for (const int position : batch.positions) {
      if (position < 0 || position >= info_.context)
        fail("position {} is outside the context of {}", position, info_.context);
    }
  }

  Decoder decoder_;
  WeightStore weights_;
  ModelInfo info_;
  Backend& backend_;
  StepLimits limits_{};
  size_t scratch_floats_ = 0;
  std::unique_ptr<Buffer> scratch_;
  std::unique_ptr<Buffer> logits_;
};

}  // namespace

std::span<const std::unique_ptr<Block>> Decoder::blocks_for_every_row() const {
  const auto mixes = [](const auto& block) { return block->mixes_tokens(); };
  return {blocks.begin(), std::find_if(blocks.rbegin(), blocks.rend(), mixes).base()};
}

std::unique_ptr<Model> make_decoder_model(Decoder decoder, WeightStore weights, ModelInfo info,
                                          Backend& backend) {
  return std::make_unique<DecoderModel>(std::move(decoder), std::move(weights), std::move(info), backend);
}

}  // namespace turing
