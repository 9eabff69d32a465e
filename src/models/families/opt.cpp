#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/families/families.hpp"

namespace turing {

// As GPT-2, with ReLU and separate projections.
Transformer build_opt(const Settings& settings, Weights& weights) {
  constexpr int kUnusedPositions = 2;
  constexpr float kEpsilon = 1e-5F;
  Transformer transformer{read_geometry(settings)};
  const auto [tokens, context, layers, width, query_heads, key_heads, head_width] = transformer.geometry;
  require_plain_heads(settings, transformer.geometry);
  settings.require("do_layer_norm_before", true);
  settings.require("word_embed_proj_dim", int64_t{width});
  settings.require("layer_norm_elementwise_affine", true);
  settings.require("_remove_final_layer_norm", false);
  const int hidden = settings.integer("ffn_dim", 1, kMaxWidth);
  const bool bias = settings.flag("enable_bias", true);
  const Activation activation = read_activation(settings, "relu", "activation_function");

  transformer.vocabulary = weights.vocabulary("model.decoder.embed_tokens", "lm_head", tokens, width,
                                              settings.flag("tie_word_embeddings", true));
  transformer.positions = weights.table("model.decoder.embed_positions", context + kUnusedPositions, width,
                                        Sensitivity::kAsStored, kUnusedPositions);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("model.decoder.layers.{}.", layer);
    const Sensitivity sensitivity = layer_sensitivity(layer, layers);
    transformer.add<Attention>({
        .norm = weights.layer_norm(at + "self_attn_layer_norm", width, kEpsilon),
        .query = weights.linear(at + "self_attn.q_proj", {width, width, bias}),
        .key = weights.linear(at + "self_attn.k_proj", {width, width, bias}),
        .value = weights.linear(at + "self_attn.v_proj", {width, width, bias, sensitivity}),
        .output = weights.linear(at + "self_attn.out_proj", {width, width, bias}),
        .head_width = head_width,
        .scale = 1 / std::sqrt(static_cast<float>(head_width)),
    });
    transformer.add<Mlp>({
        .norm = weights.layer_norm(at + "final_layer_norm", width, kEpsilon),
        .up = weights.linear(at + "fc1", {hidden, width, bias}),
        .down = weights.linear(at + "fc2", {width, hidden, bias, sensitivity}),
        .activation = activation,
    });
  }
  transformer.final_norm = weights.layer_norm("model.decoder.final_layer_norm", width, kEpsilon);
  return transformer;
}

}  // namespace turing
