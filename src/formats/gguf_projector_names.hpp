#pragma once

#include "formats/gguf_names.hpp"

// The names in an mmproj file, for those that hugging_face_vision.hpp describes.
namespace turing::gguf_names {

inline constexpr std::string_view kProjectorArchitecture = "clip";
inline constexpr std::string_view kVisionPrefix = "clip.vision.";

// Each follows that prefix.
inline constexpr Spelling kVisionSettings[] = {
    {"embedding_length", "vision_config.hidden_size"},
    {"block_count", "vision_config.num_hidden_layers"},
    {"attention.head_count", "vision_config.num_attention_heads"},
    {"attention.layer_norm_epsilon", "vision_config.layer_norm_eps"},
    {"image_size", "vision_config.image_size"},
    {"patch_size", "vision_config.patch_size"},
    {"num_channels", "vision_config.num_channels"},
    {"image_mean", "processor.image_mean"},
    {"image_std", "processor.image_std"},
};

inline constexpr Spelling kIdefics3Settings[] = {
    {"projector.scale_factor", "scale_factor"},
    {"preproc_image_size", "processor.size.longest_edge"},
};

inline constexpr Spelling kGemma3VisionSettings[] = {{"projector.scale_factor", "scale_factor"}};

inline constexpr Spelling kQwen3VisionSettings[] = {
    {"spatial_merge_size", "vision_config.spatial_merge_size"},
    {"rope.freq_base", "vision_config.rope_parameters.rope_theta"},
    {"image_min_pixels", "processor.size.shortest_edge"},
    {"image_max_pixels", "processor.size.longest_edge"},
};

// What the tensors' names and shapes say too, or more truly.
inline constexpr std::string_view kRedundantVisionSettings[] = {
    "feed_forward_length", "is_deepstack_layers", "projection_dim", "projector_type", "temporal_patch_size"};

inline constexpr Spelling kSiglipTensors[] = {
    {"v.patch_embd", "vision.embeddings.patch_embedding"},
    {"v.position_embd", "vision.embeddings.position_embedding"},
    {"v.blk.{}.ln1", "vision.encoder.layers.{}.layer_norm1"},
    {"v.blk.{}.attn_q", "vision.encoder.layers.{}.self_attn.q_proj"},
    {"v.blk.{}.attn_k", "vision.encoder.layers.{}.self_attn.k_proj"},
    {"v.blk.{}.attn_v", "vision.encoder.layers.{}.self_attn.v_proj"},
    {"v.blk.{}.attn_out", "vision.encoder.layers.{}.self_attn.out_proj"},
    {"v.blk.{}.ln2", "vision.encoder.layers.{}.layer_norm2"},
    {"v.blk.{}.ffn_up", "vision.encoder.layers.{}.mlp.fc1"},
    {"v.blk.{}.ffn_down", "vision.encoder.layers.{}.mlp.fc2"},
    {"v.post_ln", "vision.post_layernorm"},
    {"mm.model.fc", "vision.modality_projection.proj"},
    {"mm.soft_emb_norm", "vision.mm_soft_emb_norm"},
    {"mm.input_projection", "vision.mm_input_projection"},
};

inline constexpr Spelling kQwen3VisionTensors[] = {
    {"v.patch_embd", "vision.patch_embed.proj"},
    {"v.position_embd", "vision.pos_embed"},
    {"v.blk.{}.ln1", "vision.blocks.{}.norm1"},
    {"v.blk.{}.attn_qkv", "vision.blocks.{}.attn.qkv"},
    {"v.blk.{}.attn_out", "vision.blocks.{}.attn.proj"},
    {"v.blk.{}.ln2", "vision.blocks.{}.norm2"},
    {"v.blk.{}.ffn_up", "vision.blocks.{}.mlp.linear_fc1"},
    {"v.blk.{}.ffn_down", "vision.blocks.{}.mlp.linear_fc2"},
    {"v.post_ln", "vision.merger.norm"},
    {"mm.0", "vision.merger.linear_fc1"},
    {"mm.2", "vision.merger.linear_fc2"},
    {"v.deepstack.{}.norm", "vision.deepstack_merger_list.{}.norm"},
    {"v.deepstack.{}.fc1", "vision.deepstack_merger_list.{}.linear_fc1"},
    {"v.deepstack.{}.fc2", "vision.deepstack_merger_list.{}.linear_fc2"},
};

// GGUF numbers these mergers by the layer that they follow, and transformers by their order.
inline constexpr std::string_view kDeepstack = "v.deepstack.";
inline constexpr size_t kMaxDeepstack = 64;

// Tensors that are not stored as families see them.
inline constexpr const char* kPatchFilters = "v.patch_embd.weight";             // [width, 3, patch, patch]
inline constexpr const char* kSecondFrameFilters = "v.patch_embd.weight.1";     // Qwen's, for video
inline constexpr const char* kPatchPositions = "v.position_embd.weight";        // [positions, width]
inline constexpr const char* kGemmaProjection = "mm.input_projection.weight";   // transposed
inline constexpr const char* kGemmaProjectionNorm = "mm.soft_emb_norm.weight";  // with 1 added

struct ProjectorType {
  Spelling name;                                    // clip.projector_type, and vision_family
  std::span<const std::string_view> architectures;  // of the language model; empty for any
  std::string_view marker;                          // a token that its vocabulary has
  int resample;                        // Pillow's number for the filter of the family's processor
  std::span<const Spelling> settings;  // besides `kVisionSettings`
  std::span<const Spelling> tensors;
};

inline constexpr std::string_view kGemma3Readers[] = {"gemma3"};
inline constexpr std::string_view kQwen3Readers[] = {"qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"};

inline constexpr ProjectorType kProjectorTypes[] = {
    {{"idefics3", "idefics3"}, {}, "<fake_token_around_image>", 1, kIdefics3Settings, kSiglipTensors},
    {{"gemma3", "gemma3"}, kGemma3Readers, "<start_of_image>", 2, kGemma3VisionSettings, kSiglipTensors},
    {{"qwen3vl_merger", "qwen3_vl"},
     kQwen3Readers,
     "<|vision_start|>",
     3,
     kQwen3VisionSettings,
     kQwen3VisionTensors},
};

}  // namespace turing::gguf_names
