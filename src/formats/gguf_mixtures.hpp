#pragma once

#include "formats/readers.hpp"

// GGUF's spellings of Mixtral, Qwen3-MoE and gpt-oss, where they differ from Llama's.
namespace turing::gguf_names {

inline constexpr Spelling kQwen3MoeSettings[] = {{"expert_feed_forward_length", "moe_intermediate_size"}};

inline constexpr Spelling kQwen3VlMoeSettings[] = {
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"rope.dimension_sections", "rope_parameters.mrope_section"},
};

inline constexpr Spelling kGptOssSettings[] = {{"expert_feed_forward_length", "intermediate_size"}};

inline constexpr Spelling kGptOssTensors[] = {
    {"token_embd", "model.embed_tokens"},
    {"blk.{}.attn_norm", "model.layers.{}.input_layernorm"},
    {"blk.{}.attn_q", "model.layers.{}.self_attn.q_proj"},
    {"blk.{}.attn_k", "model.layers.{}.self_attn.k_proj"},
    {"blk.{}.attn_v", "model.layers.{}.self_attn.v_proj"},
    {"blk.{}.attn_sinks", "model.layers.{}.self_attn.sinks"},
    {"blk.{}.attn_output", "model.layers.{}.self_attn.o_proj"},
    {"blk.{}.post_attention_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_gate_inp", "model.layers.{}.mlp.gate"},
    {"blk.{}.ffn_gate_exps", "model.layers.{}.mlp.experts.gate_proj"},
    {"blk.{}.ffn_up_exps", "model.layers.{}.mlp.experts.up_proj"},
    {"blk.{}.ffn_down_exps", "model.layers.{}.mlp.experts.down_proj"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
};

// A Llama that has experts is a Mixtral.
void adapt_llama(CheckpointContents& contents);
void adapt_qwen3_moe(CheckpointContents& contents);
void adapt_gpt_oss(CheckpointContents& contents);

}  // namespace turing::gguf_names
