#pragma once

#include <optional>
#include <span>

#include "formats/gguf_latent.hpp"
#include "formats/gguf_mixtures.hpp"
#include "formats/gguf_qwen_hybrids.hpp"
#include "formats/readers.hpp"

// GGUF's names for what transformers names otherwise.
namespace turing::gguf_names {

// Each follows "ARCHITECTURE.". Where two have one meaning, the later wins.
inline constexpr Spelling kSettings[] = {
    {"vocab_size", "vocab_size"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"block_count", "num_hidden_layers"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.causal", "is_causal"},
    {"expert_count", "num_local_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"pooling_type", "pooling_type"},
    {"rope.freq_base", "rope_parameters.rope_theta"},
    {"rope.scaling.type", "rope_parameters.rope_type"},
    {"rope.scale_linear", "rope_parameters.factor"},
    {"rope.scaling.factor", "rope_parameters.factor"},
    {"rope.scaling.original_context_length", "rope_parameters.original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "rope_parameters.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope_parameters.beta_slow"},
    {"rope.scaling.yarn_truncate", "rope_parameters.truncate"},
};

// These follow it too, in some architectures.
inline constexpr Spelling kGemma2Settings[] = {
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"},
};

inline constexpr Spelling kGemma3Settings[] = {
    {"attention.sliding_window_pattern", "sliding_window_pattern"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
};

inline constexpr Spelling kGraniteSettings[] = {
    {"attention.scale", "attention_multiplier"},
    {"embedding_scale", "embedding_multiplier"},
    {"logit_scale", "logits_scaling"},
    {"residual_scale", "residual_multiplier"},
};

inline constexpr Spelling kQwen3VlSettings[] = {{"rope.dimension_sections", "rope_parameters.mrope_section"}};

// Whole names of tensors that hold a setting: a number for each rotary pair, which divides its frequency.
// The first is the result of Llama 3's scaling, which transformers has no name for.
inline constexpr Spelling kFactorTensors[] = {
    {"rope_freqs.weight", "rope_frequency_divisors"},
    {"rope_factors_long.weight", "rope_parameters.long_factor"},
    {"rope_factors_short.weight", "rope_parameters.short_factor"},
};

// Settings that leave the logits as they are. llama.cpp reads yarn_attn_factor only for other architectures.
inline constexpr std::string_view kHarmlessSettings[] = {
    "classifier.output_labels",      "n_deepstack_layers", "rope.scaling.finetuned",
    "rope.scaling.yarn_attn_factor", "tensor_data_layout", "use_parallel_residual"};

// Each follows "general.sampling.".
inline constexpr Spelling kSampling[] = {
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
};

// Tensors, less ".weight" or ".bias"; "{}" is a layer's number.
inline constexpr Spelling kLlamaTensors[] = {
    {"token_embd", "model.embed_tokens"},
    {"blk.{}.attn_norm", "model.layers.{}.input_layernorm"},
    {"blk.{}.attn_q", "model.layers.{}.self_attn.q_proj"},
    {"blk.{}.attn_k", "model.layers.{}.self_attn.k_proj"},
    {"blk.{}.attn_v", "model.layers.{}.self_attn.v_proj"},
    {"blk.{}.attn_q_norm", "model.layers.{}.self_attn.q_norm"},
    {"blk.{}.attn_k_norm", "model.layers.{}.self_attn.k_norm"},
    {"blk.{}.attn_output", "model.layers.{}.self_attn.o_proj"},
    {"blk.{}.ffn_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_gate", "model.layers.{}.mlp.gate_proj"},
    {"blk.{}.ffn_up", "model.layers.{}.mlp.up_proj"},
    {"blk.{}.ffn_down", "model.layers.{}.mlp.down_proj"},
    {"blk.{}.ffn_gate_inp", "model.layers.{}.mlp.gate"},
    {"blk.{}.ffn_gate_exps", "model.layers.{}.mlp.experts.gate_proj"},
    {"blk.{}.ffn_up_exps", "model.layers.{}.mlp.experts.up_proj"},
    {"blk.{}.ffn_gate_up_exps", "model.layers.{}.mlp.experts.gate_up_proj"},
    {"blk.{}.ffn_down_exps", "model.layers.{}.mlp.experts.down_proj"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

inline constexpr Spelling kGemmaTensors[] = {
    {"token_embd", "model.embed_tokens"},
    {"blk.{}.attn_norm", "model.layers.{}.input_layernorm"},
    {"blk.{}.attn_q", "model.layers.{}.self_attn.q_proj"},
    {"blk.{}.attn_k", "model.layers.{}.self_attn.k_proj"},
    {"blk.{}.attn_v", "model.layers.{}.self_attn.v_proj"},
    {"blk.{}.attn_q_norm", "model.layers.{}.self_attn.q_norm"},
    {"blk.{}.attn_k_norm", "model.layers.{}.self_attn.k_norm"},
    {"blk.{}.attn_output", "model.layers.{}.self_attn.o_proj"},
    {"blk.{}.post_attention_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_norm", "model.layers.{}.pre_feedforward_layernorm"},
    {"blk.{}.post_ffw_norm", "model.layers.{}.post_feedforward_layernorm"},
    {"blk.{}.ffn_gate", "model.layers.{}.mlp.gate_proj"},
    {"blk.{}.ffn_up", "model.layers.{}.mlp.up_proj"},
    {"blk.{}.ffn_down", "model.layers.{}.mlp.down_proj"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

inline constexpr Spelling kPhi3Tensors[] = {
    {"token_embd", "model.embed_tokens"},
    {"blk.{}.attn_norm", "model.layers.{}.input_layernorm"},
    {"blk.{}.attn_qkv", "model.layers.{}.self_attn.qkv_proj"},
    {"blk.{}.attn_output", "model.layers.{}.self_attn.o_proj"},
    {"blk.{}.ffn_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_up", "model.layers.{}.mlp.gate_up_proj"},
    {"blk.{}.ffn_down", "model.layers.{}.mlp.down_proj"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

inline constexpr Spelling kGpt2Tensors[] = {
    {"token_embd", "transformer.wte"},
    {"position_embd", "transformer.wpe"},
    {"blk.{}.attn_norm", "transformer.h.{}.ln_1"},
    {"blk.{}.attn_qkv", "transformer.h.{}.attn.c_attn"},
    {"blk.{}.attn_output", "transformer.h.{}.attn.c_proj"},
    {"blk.{}.ffn_norm", "transformer.h.{}.ln_2"},
    {"blk.{}.ffn_up", "transformer.h.{}.mlp.c_fc"},
    {"blk.{}.ffn_down", "transformer.h.{}.mlp.c_proj"},
    {"output_norm", "transformer.ln_f"},
    {"output", "lm_head"},
};

// RoBERTa is stored as BERT, without the positions that it skips.
inline constexpr Spelling kBertTensors[] = {
    {"token_embd", "embeddings.word_embeddings"},
    {"position_embd", "embeddings.position_embeddings"},
    {"token_types", "embeddings.token_type_embeddings"},
    {"token_embd_norm", "embeddings.LayerNorm"},
    {"blk.{}.attn_q", "encoder.layer.{}.attention.self.query"},
    {"blk.{}.attn_k", "encoder.layer.{}.attention.self.key"},
    {"blk.{}.attn_v", "encoder.layer.{}.attention.self.value"},
    {"blk.{}.attn_output", "encoder.layer.{}.attention.output.dense"},
    {"blk.{}.attn_output_norm", "encoder.layer.{}.attention.output.LayerNorm"},
    {"blk.{}.ffn_up", "encoder.layer.{}.intermediate.dense"},
    {"blk.{}.ffn_down", "encoder.layer.{}.output.dense"},
    {"blk.{}.layer_output_norm", "encoder.layer.{}.output.LayerNorm"},
};

struct Architecture {
  Spelling name;  // general.architecture, and model_type
  std::span<const Spelling> tensors;
  bool interleaves_rotary_pairs = false;
  std::span<const Spelling> settings;  // besides `kSettings`
  float norm_offset = 0;               // added to every tensor whose name ends in "norm.weight"
  // For what no table can say. It is given settings and tensors under their common names, experts still
  // stacked, and removes each "gguf." setting that it has understood.
  void (*adapt)(CheckpointContents& contents) = nullptr;
};

inline constexpr Architecture kArchitectures[] = {
    {{"llama", "llama"}, kLlamaTensors, true, {}, 0, adapt_llama},
    {{"qwen2", "qwen2"}, kLlamaTensors},
    {{"qwen3", "qwen3"}, kLlamaTensors},
    {{"qwen3vl", "qwen3_vl_text"}, kLlamaTensors, false, kQwen3VlSettings},
    {{"qwen3moe", "qwen3_moe"}, kLlamaTensors, false, kQwen3MoeSettings, 0, adapt_qwen3_moe},
    {{"qwen3vlmoe", "qwen3_vl_moe_text"}, kLlamaTensors, false, kQwen3VlMoeSettings, 0, adapt_qwen3_moe},
    {{"qwen3next", "qwen3_next"}, kQwenHybridTensors, false, kQwenHybridSettings, 1, adapt_qwen_hybrid},
    {{"qwen35", "qwen3_5_text"}, kQwenHybridTensors, false, kQwenHybridSettings, 1, adapt_qwen_hybrid},
    {{"qwen35moe", "qwen3_5_moe_text"}, kQwenHybridTensors, false, kQwenHybridSettings, 1, adapt_qwen_hybrid},
    {{"gpt-oss", "gpt_oss"}, kGptOssTensors, false, kGptOssSettings, 0, adapt_gpt_oss},
    {{"gptoss", "gpt_oss"}, kGptOssTensors, false, kGptOssSettings, 0, adapt_gpt_oss},  // Ollama's
    {{"gemma2", "gemma2"}, kGemmaTensors, false, kGemma2Settings, 1},
    {{"gemma3", "gemma3_text"}, kGemmaTensors, false, kGemma3Settings, 1},
    {{"granite", "granite"}, kLlamaTensors, true, kGraniteSettings},
    {{"granitemoe", "granitemoe"}, kLlamaTensors, true, kGraniteSettings},
    {{"deepseek2", "deepseek_v3"}, kLatentTensors, false, kLatentSettings, 0, adapt_deepseek_v3},
    {{"deepseek4", "deepseek_v4"}, kLatentTensors, false, kLatentSettings, 0, adapt_deepseek_v4},
    {{"glm5-next", "glm5_next"}, kLatentTensors, false, kLatentSettings, 0, adapt_glm5_next},
    {{"glm5next", "glm5_next"}, kLatentTensors, false, kLatentSettings, 0, adapt_glm5_next},  // Unsloth's
    {{"phi3", "phi3"}, kPhi3Tensors},
    {{"smollm3", "smollm3"}, kLlamaTensors, true},
    {{"gpt2", "gpt2"}, kGpt2Tensors},
    {{"bert", "bert"}, kBertTensors},
};

// A tensor's other name, by a table of modules; nothing if it lacks the module.
std::optional<std::string> to_common(std::span<const Spelling> modules, std::string_view name);
std::optional<std::string> to_stored(std::span<const Spelling> modules, std::string_view name);

// Replaces the number that follows `start` in a name, if it is `from[i]`, with `to[i]`.
std::string renumbered(std::string name, std::string_view start, std::span<const int64_t> from,
                       std::span<const int64_t> to);

}  // namespace turing::gguf_names
