#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

// Llama, without rotary positions in some layers.
Transformer build_smollm3(const Settings& stated, Weights& weights) {
  Settings settings = stated;
  settings.assume("tie_word_embeddings", true);
  settings.assume("rope_parameters.rope_theta", 2e6);
  LlamaVariant variant = read_llama(settings);
  const int layers = variant.geometry.layers;

  // Despite its name, the list has a 1 for each layer that turns.
  const std::vector<int64_t> listed = settings.integers("no_rope_layers");
  if (settings.has("no_rope_layers") && std::ssize(listed) < layers)
    settings.refuse("no_rope_layers", fmt::format("but not one of {} items", layers));
  const int interval = settings.integer("no_rope_layer_interval", 1, INT32_MAX, 4);
  const auto is_still = [&](int layer) {
    return listed.empty() ? (layer + 1) % interval == 0 : listed[layer] == 0;
  };

  variant.rotaries.assign(layers, read_rope(settings, weights, variant.geometry));
  for (int layer = 0; layer < layers; ++layer) {
    if (is_still(layer)) variant.rotaries[layer].reset();
  }
  if (settings.flag("use_sliding_window", false) && settings.has("sliding_window"))
    variant.windows = read_windows(settings, layers, is_still);
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
