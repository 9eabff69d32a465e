#include "models/families/llama.hpp"

namespace turing {

// Llama, with a constant factor on the embedding, the attention scores, each branch and the logits.
Transformer build_granite(const Settings& settings, Weights& weights) {
  const auto factor = [&](std::string_view key) -> float { return settings.number(key, 1e-6, 1e6, 1); };
  LlamaVariant variant = read_llama(settings);
  variant.attention_scale = factor("attention_multiplier");
  variant.branch_scale = factor("residual_multiplier");

  Transformer transformer = build_llama_variant(settings, weights, variant);
  transformer.embedding_scaling = {factor("embedding_multiplier")};
  transformer.logit_scaling = {1 / factor("logits_scaling")};
  return transformer;
}

}  // namespace turing
