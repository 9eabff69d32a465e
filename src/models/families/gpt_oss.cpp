#include "models/families/gpt_oss.hpp"

#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

Settings with_gpt_oss_defaults(Settings settings) {
  const std::string rope = "rope_parameters.";
  settings.assume("rms_norm_eps", 1e-5);
  settings.assume("sliding_window", int64_t{128});
  settings.assume(rope + "rope_theta", 150000.0);
  if (!settings.has(rope + "rope_type") && !settings.is_null(rope + "rope_type")) {
    settings.set(rope + "rope_type", std::string("yarn"));
    settings.assume(rope + "factor", 32.0);
    settings.assume(rope + "original_max_position_embeddings", int64_t{4096});
    settings.assume(rope + "truncate", false);
  }
  settings.set("hidden_act", std::nullopt);  // its gating is fixed, whatever this says
  return settings;
}

// Llama, with a window in every other layer, a sink in each head, and experts whose gating is clamped.
Transformer build_gpt_oss(const Settings& stated, Weights& weights) {
  const Settings settings = with_gpt_oss_defaults(stated);
  const Geometry geometry = read_geometry(settings, 64);
  MixtureSpec mixture = read_mixture(settings, "num_local_experts", "intermediate_size");
  mixture.bias = true;
  mixture.gating.limit = settings.number("swiglu_limit", 1e-6, 1e30, 7);
  mixture.gating.sharpness = settings.number("swiglu_alpha", 1e-3, 1e3, 1.702);
  mixture.gating.up_offset = 1;

  const bool attention_bias = settings.flag("attention_bias", true);
  LlamaVariant variant{
      .geometry = geometry,
      .query_key_value_bias = attention_bias,
      .output_bias = attention_bias,
      .sinks = true,
      .windows = read_windows(settings, geometry.layers, [](int layer) { return layer % 2 == 0; })};
  variant.mixtures.assign(geometry.layers, mixture);
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
