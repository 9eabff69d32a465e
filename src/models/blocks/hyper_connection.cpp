#include "models/blocks/hyper_connection.hpp"

#include <algorithm>

#include "compute/latent.hpp"
#include "models/geometry.hpp"

namespace turing {
namespace {

constexpr int kMaxRounds = 1000;

}  // namespace

int StreamWeigher::scratch_width() const {
  return Scratch::footprint(logits.matrix->rows) + Scratch::footprint(logits.matrix->columns);
}

Rows StreamWeigher::weigh(Rows streams, Backend& backend, Scratch& scratch) const {
  const Projection only[] = {{logits, scratch.take(streams.count, logits.matrix->rows)}};
  backend.project({streams, norm, Scratch(scratch).take(streams.count, streams.width)}, only);
  return only[0].output;
}

void HyperConnection::add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) {
  invariant(sum.data == x.data, "streams are mixed in place");
  Streams& streams = backend.latent().streams();
  const Rows logits = weigher_.weigh(x, backend, scratch);
  const Rows input = scratch.take(x.count, width());
  const Rows branch = scratch.take(x.count, width());
  streams.read(input, x, logits, weigher_.mixing);
  backend.scale(branch, input, {.factor = 0}, Write::kReplace);
  inner_->add_to(branch, input, backend, batch, scratch);
  streams.write(x, branch, logits, weigher_.mixing);
}

int HyperConnection::scratch_width() const {
  return std::max(weigher_.scratch_width(), Scratch::footprint(weigher_.logits.matrix->rows) +
                                                2 * Scratch::footprint(width()) + inner_->scratch_width());
}

void ResidualStreams::merge(Rows output, Rows streams, Backend& backend, Scratch scratch) const {
  const Rows logits = last ? last->weigh(streams, backend, scratch) : Rows{};
  backend.latent().streams().read(output, streams, logits, last ? last->mixing : StreamMixing{count});
}

StreamBinder::StreamBinder(const Settings& settings, Weights& weights, int width, float norm_epsilon)
    : weights_(weights),
      mixing_{.streams = settings.integer("hc_mult", 1, std::min(kMaxStreams, kMaxWidth / width), 4),
              .epsilon = static_cast<float>(settings.number("hc_eps", 0, 1, 1e-6)),
              .rounds = settings.integer("hc_sinkhorn_iters", 1, kMaxRounds, 20)},
      width_(mixing_.streams * width),
      norm_{.weight = weights.constant(std::vector(width_, 1.0F)), .epsilon = norm_epsilon} {}

std::unique_ptr<Block> StreamBinder::around(int layer, std::string_view module,
                                            FunctionRef<std::unique_ptr<Block>()> bind_inner) const {
  const StreamWeigher weigher =
      bind(fmt::format("model.layers.{}.{}", layer, module), mixing_.logit_count(), 3);
  return std::make_unique<HyperConnection>(weigher, bind_inner());
}

StreamWeigher StreamBinder::bind(const std::string& module, int logits, int scales) const {
  StreamWeigher weigher{
      norm_, weights_.linear(module + ".fn", {logits, width_, false, Sensitivity::kAsStored}), mixing_};
  weigher.mixing.bias = weights_.vector(module + ".base", logits);
  weigher.mixing.scales = weights_.vector(module + ".scale", scales);
  return weigher;
}

}  // namespace turing
