#pragma once

#include <optional>
#include <vector>

#include "models/blocks/gated_delta.hpp"
#include "models/blocks/mixture.hpp"
#include "models/blocks/rope.hpp"
#include "models/families/families.hpp"

namespace turing {

// What the families that descend from Llama vary.
struct LlamaVariant {
  Geometry geometry;
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool fused = false;           // queries, keys and values are one stored matrix, and so are gate and up
  bool head_norms = false;      // RMSNorm on each query and key head
  bool end_norms = false;       // RMSNorm on each branch's result
  bool sinks = false;           // one for each query head
  bool attention_gate = false;  // a sigmoid on what is attended
  float norm_offset = 0;        // added to every norm's weights
  float branch_scale = 1;
  std::optional<float> attention_scale;  // else one over the root of a head's width
  float attention_cap = 0;
  std::vector<int> windows;                          // one for each layer, or none
  std::vector<std::optional<Rotaries>> rotaries;     // one for each layer; or none, and all turn alike
  std::vector<std::optional<MixtureSpec>> mixtures;  // likewise, in the place of a layer's dense network
  std::vector<std::optional<DeltaSpec>> deltas;      // likewise, in the place of its attention
};

Transformer build_llama_variant(const Settings& settings, Weights& weights, const LlamaVariant& variant);

// Llama's own options: its sizes, attention_bias and mlp_bias.
LlamaVariant read_llama(const Settings& settings);

}  // namespace turing
