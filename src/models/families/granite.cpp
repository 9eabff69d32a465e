#include "models/families/llama.hpp"

namespace turing {
namespace {

// Llama, with a constant factor on the embedding, the attention scores, each branch and the logits.
Transformer assemble_granite(const Settings& settings, Weights& weights, std::optional<MixtureSpec> mixture) {
  const auto factor = [&](std::string_view key) -> float { return settings.number(key, 1e-6, 1e6, 1); };
  LlamaVariant variant = read_llama(settings);
  variant.attention_scale = factor("attention_multiplier");
  variant.branch_scale = factor("residual_multiplier");
  if (mixture) mixture->routing.scale = variant.branch_scale;
  variant.mixtures.assign(variant.geometry.layers, mixture);

  Transformer transformer = build_llama_variant(settings, weights, variant);
  transformer.embedding_scaling = {factor("embedding_multiplier")};
  transformer.logit_scaling = {1 / factor("logits_scaling")};
  return transformer;
}

}  // namespace

Transformer build_granite(const Settings& settings, Weights& weights) {
  return assemble_granite(settings, weights, {});
}

Transformer build_granite_moe(const Settings& settings, Weights& weights) {
  return assemble_granite(settings, weights,
                          read_mixture(settings, "num_local_experts", "intermediate_size"));
}

}  // namespace turing
