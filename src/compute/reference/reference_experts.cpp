#include "compute/reference/reference_experts.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "compute/reference/reference_math.hpp"

namespace turing {
namespace {

struct Expert {
  std::unique_ptr<Matrix> gate, up, down;
};

struct Layer final : ExpertLayer {
  using ExpertLayer::ExpertLayer;
  std::vector<Expert> weights;
};

class ReferenceExperts final : public Experts {
 public:
  explicit ReferenceExperts(Backend& backend) : backend_(backend) {}

  void use_cache(const ExpertCacheOptions&) override { fail("the reference back end has no expert cache"); }
  void resize_cache(int64_t) override {}
  std::vector<ExpertFailure> take_failures() override { return {}; }
  ExpertUsage usage() const override { return {}; }

  std::unique_ptr<ExpertLayer> load(ExpertParts parts) override {
    auto layer = std::make_unique<Layer>(std::move(parts));
    for (int expert = 0; expert < layer->experts(); ++expert) {
      const auto [gate, up, down] = layer->parts.sources(expert);
      layer->weights.push_back({backend_.load(gate), backend_.load(up), backend_.load(down)});
    }
    return layer;
  }

  void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) override {
    const ExpertParts& parts = layer.parts;
    std::vector<float> normed(x.width), logits(layer.experts()), output(x.width);
    std::vector<float> gates(parts.hidden), ups(parts.hidden);
    std::vector<Choice> choices(parts.routing.chosen);
    for (int row = 0; row < x.count; ++row) {
      backend_.normalize(as_row(normed), {x.row(row), 1, x.width}, parts.norm);
      backend_.multiply(as_row(logits), as_row(normed), parts.router, Write::kReplace);
      choose_experts(logits, parts.routing, batch.tokens[batch.row_among(x.count, row)], choices.data());
      for (const Choice choice : choices) {
        const auto multiply = [&](auto& out, auto& in, const Matrix& matrix, const float* biases) {
          const float* bias = biases != nullptr ? biases + choice.expert * matrix.rows : nullptr;
          backend_.multiply(as_row(out), as_row(in), {&matrix, bias}, Write::kReplace);
        };
        const Expert& expert = static_cast<const Layer&>(layer).weights[choice.expert];
        multiply(gates, normed, *expert.gate, parts.gate_bias);
        multiply(ups, normed, *expert.up, parts.up_bias);
        gate(as_row(gates), as_row(ups), parts.gating, nullptr);
        multiply(output, gates, *expert.down, parts.down_bias);
        backend_.scale({sum.row(row), 1, x.width}, as_row(output), {choice.weight}, Write::kAdd);
      }
    }
  }

  void gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) override {
    const float limit = gating.limit > 0 ? gating.limit : INFINITY;
    for (size_t i = 0; i < gates.size(); ++i) {
      const double share = row_logits != nullptr ? 1 / (1 + std::exp(-row_logits[i / gates.width])) : 1;
      gates.data[i] = std::min(gates.data[i], limit) * gating.sharpness;
      ups.data[i] = (std::clamp(ups.data[i], -limit, limit) + gating.up_offset) / gating.sharpness * share;
    }
    backend_.activate(gates, gating.activation, ups.data);
  }

 private:
  Backend& backend_;
};

}  // namespace

std::unique_ptr<Experts> make_reference_experts(Backend& backend) {
  return std::make_unique<ReferenceExperts>(backend);
}

}  // namespace turing
