#include "models/families/qwen2.hpp"

#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

std::vector<int> read_qwen_windows(const Settings& settings, int layers) {
  if (!settings.flag("use_sliding_window", false)) return {};
  const int first_sliding = settings.integer("max_window_layers", 0, INT32_MAX, 28);
  return read_windows(settings, layers, [&](int layer) { return layer >= first_sliding; });
}

// Llama, with a bias on queries, keys and values.
Transformer build_qwen2(const Settings& settings, Weights& weights) {
  const Geometry geometry = read_geometry(settings);
  return build_llama_variant(settings, weights,
                             {.geometry = geometry,
                              .query_key_value_bias = true,
                              .windows = read_qwen_windows(settings, geometry.layers)});
}

}  // namespace turing
