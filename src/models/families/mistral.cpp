#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

// Llama, attending within a sliding window.
Transformer build_mistral(const Settings& settings, Weights& weights) {
  const Geometry geometry = read_geometry(settings);
  return build_llama_variant(
      settings, weights,
      {.geometry = geometry, .windows = read_windows(settings, geometry.layers, [](int) { return true; })});
}

}  // namespace turing
