#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {

// Llama, with fused projections. It may turn only a part of each head.
Transformer build_phi3(const Settings& stated, Weights& weights) {
  Settings settings = stated;
  settings.assume("rms_norm_eps", 1e-5);
  settings.assume("rope_parameters.original_max_position_embeddings", int64_t{4096});
  // LongRoPE's names in the first checkpoints.
  if (const std::string type = settings.text("rope_parameters.rope_type", ""); type == "su" || type == "yarn")
    settings.set("rope_parameters.rope_type", std::string("longrope"));

  const Geometry geometry = read_geometry(settings);
  const double share =
      settings.number("rope_parameters.partial_rotary_factor", 2.0 / geometry.head_width, 1, 1);
  const Rotaries rotaries =
      read_rope(settings, weights, geometry, static_cast<int>(geometry.head_width * share));
  LlamaVariant variant{.geometry = geometry, .fused = true};
  variant.rotaries.assign(geometry.layers, rotaries);
  variant.windows.assign(geometry.layers, settings.integer("sliding_window", 0, INT32_MAX, 0));
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
