#include <algorithm>

#include "models/families/llama.hpp"
#include "models/families/qwen3_moe.hpp"
#include "models/families/qwen3_vl.hpp"

namespace turing {
namespace {

DeltaSpec read_delta(const Settings& settings) {
  settings.require("hidden_act", std::string("silu"));
  if (settings.text("output_gate_type", "silu") != "silu")
    settings.require("output_gate_type", std::string("swish"));
  const DeltaShape shape{.key_heads = settings.integer("linear_num_key_heads", 1, kMaxHeads),
                         .value_heads = settings.integer("linear_num_value_heads", 1, kMaxHeads),
                         .key_width = settings.integer("linear_key_head_dim", 1, kMaxDeltaWidth),
                         .value_width = settings.integer("linear_value_head_dim", 1, kMaxDeltaWidth),
                         .heads_take_turns = settings.flag("linear_value_heads_take_turns", false)};
  if (shape.value_heads % shape.key_heads != 0) settings.refuse("linear_num_value_heads");
  return {shape, settings.integer("linear_conv_kernel_dim", 2, kMaxTaps, 4)};
}

// Unless layer_types lists them, the last layer of each interval attends and the others recur.
std::vector<std::optional<DeltaSpec>> read_deltas(const Settings& settings, int layers) {
  const DeltaSpec spec = read_delta(settings);
  const std::vector<std::string> types = settings.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers)
    settings.refuse("layer_types", fmt::format("but not one of {} items", layers));
  const int interval = settings.integer("full_attention_interval", 1, INT32_MAX, 4);

  std::vector<std::optional<DeltaSpec>> deltas(layers);
  for (int layer = 0; layer < layers; ++layer) {
    if (types.empty() ? (layer + 1) % interval == 0 : types[layer] == "full_attention") continue;
    if (!types.empty() && types[layer] != "linear_attention")
      settings.refuse("layer_types", "but may hold only full_attention and linear_attention");
    deltas[layer] = spec;
  }
  // The cache is planned in pages of keys and values.
  if (std::ranges::all_of(deltas, &std::optional<DeltaSpec>::has_value))
    settings.refuse(types.empty() ? "full_attention_interval" : "layer_types", "but some layer must attend");
  return deltas;
}

// Qwen3 with recurrent layers, a gate on attention, norms centred on 0 and heads that are turned in part.
LlamaVariant read_hybrid(Settings settings, Weights& weights, bool is_spatial) {
  settings.require("attn_output_gate", true);
  const Geometry geometry = read_geometry(settings);
  const double share =
      settings.number("rope_parameters.partial_rotary_factor", 2.0 / geometry.head_width, 1, 0.25);
  const int turned = static_cast<int>(geometry.head_width * share);
  const std::vector<int> axes =
      is_spatial ? read_interleaved_axes(settings, turned / 2, {11, 11, 10}) : std::vector<int>();
  const bool attention_bias = settings.flag("attention_bias", false);
  LlamaVariant variant{.geometry = geometry,
                       .query_key_value_bias = attention_bias,
                       .output_bias = attention_bias,
                       .head_norms = true,
                       .attention_gate = true,
                       .norm_offset = 1,
                       .deltas = read_deltas(settings, geometry.layers)};
  variant.rotaries.assign(geometry.layers, read_rope(settings, weights, geometry, turned, axes));
  return variant;
}

void add_mixtures(const Settings& settings, LlamaVariant& variant, bool renormalises) {
  variant.mixtures = read_qwen_mixtures(settings, variant.geometry.layers, renormalises);
  for (std::optional<MixtureSpec>& mixture : variant.mixtures) {
    if (!mixture) continue;
    mixture->shared_hidden = settings.integer("shared_expert_intermediate_size", 1, kMaxWidth, 512);
    mixture->weighs_shared = true;
  }
}

}  // namespace

Transformer build_qwen3_next(const Settings& settings, Weights& weights) {
  LlamaVariant variant = read_hybrid(settings, weights, false);
  add_mixtures(settings, variant, settings.flag("norm_topk_prob", true));
  return build_llama_variant(settings, weights, variant);
}

// Qwen3.5's heads are turned along three axes, as Qwen3-VL's are.
Transformer build_qwen3_5(const Settings& settings, Weights& weights) {
  return build_llama_variant(settings, weights, read_hybrid(settings, weights, true));
}

Transformer build_qwen3_5_moe(const Settings& settings, Weights& weights) {
  LlamaVariant variant = read_hybrid(settings, weights, true);
  add_mixtures(settings, variant, true);
  return build_llama_variant(settings, weights, variant);
}

}  // namespace turing
