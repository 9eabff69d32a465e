#include <cmath>

#include "models/blocks/attention.hpp"
#include "models/families/llama.hpp"

namespace turing {
namespace {

// A checkpoint may leave out whatever equals transformers' default.
Settings with_gemma_defaults(Settings settings, int64_t vocabulary, int64_t context) {
  const std::pair<const char*, int64_t> sizes[] = {
      {"vocab_size", vocabulary},  {"max_position_embeddings", context},
      {"num_hidden_layers", 26},   {"hidden_size", 2304},
      {"intermediate_size", 9216}, {"num_attention_heads", 8},
      {"num_key_value_heads", 4},  {"head_dim", 256},
  };
  for (const auto& [key, size] : sizes) settings.assume(key, size);
  settings.assume("tie_word_embeddings", true);
  settings.set("hidden_act", std::string("gelu_pytorch_tanh"));  // transformers reads only hidden_activation
  settings.rename("hidden_activation", "hidden_act");
  return settings;
}

float read_cap(const Settings& settings, std::string_view key) {
  return settings.has(key) ? settings.number(key, 1e-3, 1e6) : 0;
}

// Llama, with norms after its branches too, and a window in all layers but the last of each period.
LlamaVariant read_gemma(const Settings& settings, int usual_period) {
  settings.require("use_bidirectional_attention", false);
  const int period = settings.integer("sliding_window_pattern", 1, INT32_MAX, usual_period);
  LlamaVariant variant = read_llama(settings);
  variant.end_norms = true;
  variant.norm_offset = 1;
  variant.attention_scale = 1 / std::sqrt(settings.number("query_pre_attn_scalar", 1e-6, 1e6, 256));
  variant.windows =
      read_windows(settings, variant.geometry.layers, [&](int layer) { return (layer + 1) % period != 0; });
  return variant;
}

Transformer build_gemma(const Settings& settings, Weights& weights, const LlamaVariant& variant) {
  Transformer transformer = build_llama_variant(settings, weights, variant);
  transformer.embedding_scaling = {std::sqrt(static_cast<float>(variant.geometry.width))};
  transformer.logit_scaling = {.cap = read_cap(settings, "final_logit_softcapping")};
  return transformer;
}

// transformers 5 groups RoPE's parameters by the type of layer. Earlier versions and GGUF leave those of the
// full layers ungrouped, and give only the others' base.
Settings rope_of_kind(Settings settings, bool sliding) {
  settings.rename_all("rope_parameters.sliding_attention.", "sliding.");
  settings.rename_all("rope_parameters.full_attention.", "rope_parameters.");
  if (sliding) {
    settings.rename_all("rope_parameters.", "full.");
    settings.rename("rope_local_base_freq", "rope_parameters.rope_theta");
    settings.rename_all("sliding.", "rope_parameters.");
  } else {
    settings.assume("rope_parameters.rope_theta", 1e6);
  }
  return settings;
}

}  // namespace

// Caps its attention scores and its logits.
Transformer build_gemma2(const Settings& stated, Weights& weights) {
  Settings settings = with_gemma_defaults(stated, 256000, 8192);
  settings.assume("attn_logit_softcapping", 50.0);
  settings.assume("final_logit_softcapping", 30.0);
  LlamaVariant variant = read_gemma(settings, 2);
  variant.attention_cap = read_cap(settings, "attn_logit_softcapping");
  return build_gemma(settings, weights, variant);
}

// Norms each query and key head, and turns them faster in the layers that have a window.
Transformer build_gemma3(const Settings& stated, Weights& weights) {
  const Settings settings = with_gemma_defaults(stated, 262208, 131072);
  LlamaVariant variant = read_gemma(settings, 6);
  variant.head_norms = true;
  const Rotaries full = read_rope(rope_of_kind(settings, false), weights, variant.geometry);
  const Rotaries sliding = read_rope(rope_of_kind(settings, true), weights, variant.geometry);
  for (const int window : variant.windows) variant.rotaries.emplace_back(window > 0 ? sliding : full);
  return build_gemma(settings, weights, variant);
}

}  // namespace turing
