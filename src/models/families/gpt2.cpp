#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/families/families.hpp"

namespace turing {

// Learned positions, LayerNorm, a plain MLP and a bias on everything.
Decoder build_gpt2(const Settings& settings, Weights& weights) {
  Decoder decoder{read_geometry(settings)};
  const auto [tokens, context, layers, width, query_heads, key_heads, head_width] = decoder.geometry;
  settings.require("num_key_value_heads", int64_t{query_heads});
  settings.require("add_cross_attention", false);
  if (query_heads * head_width != width) settings.refuse("head_dim", "but the heads must fill the width");
  const int hidden = settings.integer("intermediate_size", 1, kMaxWidth, 4 * width);
  const float epsilon = settings.number("layer_norm_epsilon", 0, 1, 1e-5);
  const Activation activation = read_activation(settings, "gelu_new");
  const float scale =
      settings.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<float>(head_width)) : 1;
  const bool scale_by_depth = settings.flag("scale_attn_by_inverse_layer_idx", false);

  decoder.vocabulary = weights.vocabulary("transformer.wte", "lm_head", tokens, width,
                                          settings.flag("tie_word_embeddings", true));
  decoder.positions = weights.position_table("transformer.wpe", context, width);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("transformer.h.{}.", layer);
    const std::vector<Linear> qkv = weights.fused_linears(at + "attn.c_attn", 3, {width, width, true});
    decoder.add<Attention>({
        .norm = weights.layer_norm(at + "ln_1", width, epsilon),
        .query = qkv[0],
        .key = qkv[1],
        .value = qkv[2],
        .output = weights.linear(at + "attn.c_proj", {width, width, true}),
        .head_width = head_width,
        .scale = scale_by_depth ? scale / static_cast<float>(layer + 1) : scale,
    });
    decoder.add<Mlp>({
        .norm = weights.layer_norm(at + "ln_2", width, epsilon),
        .up = weights.linear(at + "mlp.c_fc", {hidden, width, true}),
        .down = weights.linear(at + "mlp.c_proj", {width, hidden, true, layer_sensitivity(layer, layers)}),
        .activation = activation,
    });
  }
  decoder.final_norm = weights.layer_norm("transformer.ln_f", width, epsilon);
  return decoder;
}

}  // namespace turing
