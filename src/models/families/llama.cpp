#include "models/families/llama.hpp"

#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"
#include "models/blocks/rope.hpp"

namespace turing {

Transformer build_llama_variant(const Settings& settings, Weights& weights, const LlamaVariant& variant) {
  const auto [tokens, context, layers, width, query_heads, key_heads, head_width] = variant.geometry;
  const int query_width = query_heads * head_width;
  const int key_width = key_heads * head_width;
  const int hidden = settings.integer("intermediate_size", 1, kMaxWidth);
  const float epsilon = settings.number("rms_norm_eps", 0, 1, 1e-6);
  const Activation activation = read_activation(settings, "silu");
  const Rope rope = read_rope(settings, variant.geometry);
  const Rotary rotary{weights.constant(rope.frequencies), head_width / 2, rope.scale};

  Transformer transformer{variant.geometry};
  transformer.geometry.context = rope.context;
  transformer.vocabulary = weights.vocabulary("model.embed_tokens", "lm_head", tokens, width,
                                              settings.flag("tie_word_embeddings", false));
  for (int layer = 0; layer < layers; ++layer) {
    const std::string at = fmt::format("model.layers.{}.", layer);
    const Sensitivity sensitivity = layer_sensitivity(layer, layers);
    const bool bias = variant.query_key_value_bias;
    Attention::Parts attention{
        .norm = weights.rms_norm(at + "input_layernorm", width, epsilon),
        .query = weights.linear(at + "self_attn.q_proj", {query_width, width, bias}),
        .key = weights.linear(at + "self_attn.k_proj", {key_width, width, bias}),
        .value = weights.linear(at + "self_attn.v_proj", {key_width, width, bias, sensitivity}),
        .output = weights.linear(at + "self_attn.o_proj", {width, query_width, variant.output_bias}),
        .head_width = head_width,
        .scale = 1 / std::sqrt(static_cast<float>(head_width)),
        .window = variant.windows.empty() ? 0 : variant.windows[layer],
        .rotary = rotary,
    };
    if (variant.head_norms) {
      attention.query_norm = weights.rms_norm(at + "self_attn.q_norm", head_width, epsilon);
      attention.key_norm = weights.rms_norm(at + "self_attn.k_norm", head_width, epsilon);
    }
    transformer.add<Attention>(attention);
    transformer.add<GatedMlp>({
        .norm = weights.rms_norm(at + "post_attention_layernorm", width, epsilon),
        .gate = weights.linear(at + "mlp.gate_proj", {hidden, width, variant.mlp_bias}),
        .up = weights.linear(at + "mlp.up_proj", {hidden, width, variant.mlp_bias}),
        .down = weights.linear(at + "mlp.down_proj", {width, hidden, variant.mlp_bias, sensitivity}),
        .activation = activation,
    });
  }
  transformer.final_norm = weights.rms_norm("model.norm", width, epsilon);
  return transformer;
}

Transformer build_llama(const Settings& settings, Weights& weights) {
  const bool attention_bias = settings.flag("attention_bias", false);
  return build_llama_variant(settings, weights,
                             {.geometry = read_geometry(settings),
                              .query_key_value_bias = attention_bias,
                              .output_bias = attention_bias,
                              .mlp_bias = settings.flag("mlp_bias", false)});
}

}  // namespace turing
