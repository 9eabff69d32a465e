#include "models/families/qwen3_moe.hpp"

#include <algorithm>

#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

std::vector<std::optional<MixtureSpec>> read_qwen_mixtures(const Settings& settings, int layers,
                                                           bool renormalises) {
  // Published models have the first key, and transformers saves the second.
  MixtureSpec spec = read_mixture(settings, settings.has("num_experts") ? "num_experts" : "num_local_experts",
                                  "moe_intermediate_size");
  spec.routing.renormalises = renormalises;
  const int step = settings.integer("decoder_sparse_step", 1, INT32_MAX, 1);
  const std::vector<int64_t> dense = settings.integers("mlp_only_layers");
  std::vector<std::optional<MixtureSpec>> mixtures(layers);
  for (int layer = 0; layer < layers; ++layer) {
    if ((layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0) mixtures[layer] = spec;
  }
  return mixtures;
}

// Qwen3, with experts. Unlike there, a window is for all layers.
Transformer build_qwen3_moe(const Settings& settings, Weights& weights) {
  LlamaVariant variant = read_llama(settings);
  const int layers = variant.geometry.layers;
  variant.mlp_bias = false;
  variant.head_norms = true;
  if (settings.flag("use_sliding_window", false))
    variant.windows = read_windows(settings, layers, [](int) { return true; });
  variant.mixtures = read_qwen_mixtures(settings, layers, settings.flag("norm_topk_prob", false));
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
