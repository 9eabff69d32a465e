#include "models/families/llama.hpp"

#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/blocks/mlp.hpp"

namespace turing {
namespace {

// Binds the two blocks of one layer.
class Layer {
 public:
  Layer(Weights& weights, const LlamaVariant& variant, float epsilon, int index)
      : weights_(weights), variant_(variant), epsilon_(epsilon), index_(index) {}

  Attention::Parts attention(const std::optional<Rotaries>& rotaries) {
    const int head_width = variant_.geometry.head_width;
    const int query_width = variant_.geometry.query_heads * head_width;
    const int key_width = variant_.geometry.key_heads * head_width;
    const bool bias = variant_.query_key_value_bias;
    const Norm input_norm = norm("input_layernorm", width_);
    const std::vector<Linear> qkv = linears(
        "self_attn.qkv_proj", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
        {{query_width, width_, bias}, {key_width, width_, bias}, {key_width, width_, bias, sensitivity_}});
    Attention::Parts parts{
        .norm = input_norm,
        .query = qkv[0],
        .key = qkv[1],
        .value = qkv[2],
        .output = weights_.linear(at_ + "self_attn.o_proj", {width_, query_width, variant_.output_bias}),
        .head_width = head_width,
        .scale = variant_.attention_scale.value_or(1 / std::sqrt(static_cast<float>(head_width))),
        .window = variant_.windows.empty() ? 0 : variant_.windows[index_],
        .cap = variant_.attention_cap,
        .rotaries = rotaries,
        .end = end("post_attention_layernorm"),
    };
    if (variant_.sinks)
      parts.sinks = weights_.vector(at_ + "self_attn.sinks.weight", variant_.geometry.query_heads);
    if (variant_.attention_gate)
      parts.gate = weights_.linear(at_ + "self_attn.gate_proj", {query_width, width_, bias});
    if (variant_.head_norms) {
      parts.query_norm = norm("self_attn.q_norm", head_width);
      parts.key_norm = norm("self_attn.k_norm", head_width);
    }
    return parts;
  }

  GatedDelta::Parts delta(const DeltaSpec& spec) {
    return bind_gated_delta(weights_, at_ + "linear_attn", spec, width_, norm("input_layernorm", width_));
  }

  GatedMlp::Parts mlp(int hidden, Activation activation) {
    const Norm input_norm =
        norm(variant_.end_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm", width_);
    const LinearSpec up{hidden, width_, variant_.mlp_bias};
    const std::vector<Linear> both = linears("mlp.gate_up_proj", {"mlp.gate_proj", "mlp.up_proj"}, {up, up});
    return {
        .norm = input_norm,
        .gate = both[0],
        .up = both[1],
        .down = weights_.linear(at_ + "mlp.down_proj", {width_, hidden, variant_.mlp_bias, sensitivity_}),
        .activation = activation,
        .end = end("post_feedforward_layernorm"),
    };
  }

  Mixture::Parts mixture(const MixtureSpec& spec) {
    return bind_mixture(weights_, at_ + "mlp", spec, width_, norm("post_attention_layernorm", width_),
                        sensitivity_);
  }

 private:
  Norm norm(const char* module, int width) {
    return weights_.rms_norm(at_ + module, width, epsilon_, variant_.norm_offset);
  }

  BranchEnd end(const char* module) {
    return {variant_.end_norms ? std::optional(norm(module, width_)) : std::nullopt, {variant_.branch_scale}};
  }

  std::vector<Linear> linears(const char* fused, const std::vector<const char*>& apart,
                              const std::vector<LinearSpec>& specs) {
    if (variant_.fused) return weights_.fused_linears(at_ + fused, specs);
    std::vector<Linear> parts(specs.size());
    for (size_t i = 0; i < specs.size(); ++i) parts[i] = weights_.linear(at_ + apart[i], specs[i]);
    return parts;
  }

  Weights& weights_;
  const LlamaVariant& variant_;
  float epsilon_;
  int index_;
  int width_ = variant_.geometry.width;
  Sensitivity sensitivity_ = layer_sensitivity(index_, variant_.geometry.layers);
  std::string at_ = fmt::format("model.layers.{}.", index_);
};

}  // namespace

Transformer build_llama_variant(const Settings& settings, Weights& weights, const LlamaVariant& variant) {
  const Geometry& geometry = variant.geometry;
  const float epsilon = settings.number("rms_norm_eps", 0, 1, 1e-6);
  const Activation activation = read_activation(settings, "silu");
  std::vector<std::optional<Rotaries>> rotaries = variant.rotaries;
  if (rotaries.empty()) rotaries.assign(geometry.layers, read_rope(settings, weights, geometry));

  Transformer transformer{geometry};
  transformer.vocabulary = weights.vocabulary("model.embed_tokens", "lm_head", geometry.vocabulary,
                                              geometry.width, settings.flag("tie_word_embeddings", false));
  for (int index = 0; index < geometry.layers; ++index) {
    const std::optional<Rotaries>& rotary = rotaries[index];
    if (rotary) transformer.geometry.context = std::max(transformer.geometry.context, rotary->context);
    Layer layer(weights, variant, epsilon, index);
    if (const auto& delta = variant.deltas.empty() ? std::nullopt : variant.deltas[index]) {
      transformer.add<GatedDelta>(layer.delta(*delta));
    } else {
      transformer.add<Attention>(layer.attention(rotary));
    }
    if (const auto& mixture = variant.mixtures.empty() ? std::nullopt : variant.mixtures[index]) {
      transformer.add<Mixture>(layer.mixture(*mixture));
    } else {
      transformer.add<GatedMlp>(layer.mlp(settings.integer("intermediate_size", 1, kMaxWidth), activation));
    }
  }
  transformer.final_norm = weights.rms_norm("model.norm", geometry.width, epsilon, variant.norm_offset);
  return transformer;
}

LlamaVariant read_llama(const Settings& settings) {
  const bool attention_bias = settings.flag("attention_bias", false);
  return {.geometry = read_geometry(settings),
          .query_key_value_bias = attention_bias,
          .output_bias = attention_bias,
          .mlp_bias = settings.flag("mlp_bias", false)};
}

Transformer build_llama(const Settings& settings, Weights& weights) {
  return build_llama_variant(settings, weights, read_llama(settings));
}

}  // namespace turing
