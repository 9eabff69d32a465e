#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

// Mistral, with experts in the place of each dense network, and no window unless it states one.
Transformer build_mixtral(const Settings& stated, Weights& weights) {
  Settings settings = stated;
  settings.assume("rms_norm_eps", 1e-5);
  settings.assume("rope_parameters.rope_theta", 1e6);
  LlamaVariant variant{.geometry = read_geometry(settings)};
  const int layers = variant.geometry.layers;
  if (settings.has("sliding_window"))
    variant.windows = read_windows(settings, layers, [](int) { return true; });
  variant.mixtures.assign(layers, read_mixture(settings, "num_local_experts", "intermediate_size"));
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
