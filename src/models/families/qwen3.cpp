#include "models/families/llama.hpp"
#include "models/families/qwen2.hpp"

namespace turing {

// Llama, with a norm on each query and key head.
Transformer build_qwen3(const Settings& settings, Weights& weights) {
  const Geometry geometry = read_geometry(settings, 128);
  const bool attention_bias = settings.flag("attention_bias", false);
  return build_llama_variant(settings, weights,
                             {.geometry = geometry,
                              .query_key_value_bias = attention_bias,
                              .output_bias = attention_bias,
                              .head_norms = true,
                              .windows = read_qwen_windows(settings, geometry.layers)});
}

}  // namespace turing
