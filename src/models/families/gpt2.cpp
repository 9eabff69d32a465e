#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/families/families.hpp"

namespace turing {

// Learned positions, LayerNorm, a plain MLP and a bias on everything.
Transformer build_gpt2(const Settings& settings, Weights& weights) {
  Transformer transformer{read_geometry(settings)};
  const auto [tokens, context, layers, width, query_heads, key_heads, head_width] = transformer.geometry;
  require_plain_heads(settings, transformer.geometry);
  settings.require("add_cross_attention", false);
  const int hidden = settings.integer("intermediate_size", 1, kMaxWidth, 4 * width);
  const float epsilon = settings.number("layer_norm_epsilon", 0, 1, 1e-5);
  const Activation activation = read_activation(settings, "gelu_new");
  const float scale =
      settings.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<float>(head_width)) : 1;
  const bool scale_by_depth = settings.flag("scale_attn_by_inverse_layer_idx", false);

  transformer.vocabulary = weights.vocabulary("transformer.wte", "lm_head", tokens, width,
                                              settings.flag("tie_word_embeddings", true));
  transformer.positions = weights.table("transformer.wpe", context, width, Sensitivity::kAsStored);
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("transformer.h.{}.", layer);
    const LinearSpec square{width, width, true};
    const std::vector<Linear> qkv = weights.fused_linears(at + "attn.c_attn", {square, square, square});
    transformer.add<Attention>({
        .norm = weights.layer_norm(at + "ln_1", width, epsilon),
        .query = qkv[0],
        .key = qkv[1],
        .value = qkv[2],
        .output = weights.linear(at + "attn.c_proj", square),
        .head_width = head_width,
        .scale = scale_by_depth ? scale / static_cast<float>(layer + 1) : scale,
    });
    transformer.add<Mlp>({
        .norm = weights.layer_norm(at + "ln_2", width, epsilon),
        .up = weights.linear(at + "mlp.c_fc", {hidden, width, true}),
        .down = weights.linear(at + "mlp.c_proj", {width, hidden, true, layer_sensitivity(layer, layers)}),
        .activation = activation,
    });
  }
  transformer.final_norm = weights.layer_norm("transformer.ln_f", width, epsilon);
  return transformer;
}

}  // namespace turing
