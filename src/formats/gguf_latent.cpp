#include "formats/gguf_latent.hpp"

#include <algorithm>

#include "formats/gguf_drafting.hpp"
#include "formats/latent_tensors.hpp"
#include "formats/recurrent_tensors.hpp"

namespace turing::gguf_names {
namespace {

constexpr int kMaxLatentSetting = 1 << 12;  // of layers and of heads' widths; families state tighter limits

// GGUF gives every tensor an ending, even a bare parameter.
constexpr Spelling kBareParameters[] = {{".base.weight$", ".base"},
                                        {".scale.weight$", ".scale"},
                                        {".sinks.weight$", ".sinks"},
                                        {"_bias.weight$", "_bias"},
                                        {"_bias.bias$", "_bias"}};

constexpr Spelling kGgufDeepSeekV4Parts[] = {{"_a_layernorm.", "_a_norm."},
                                             {".kv_a_norm.", ".kv_norm."},
                                             {".indexer.", ".compressor.indexer."},
                                             {".wq_b.", ".q_b_proj."},
                                             {".weights_proj.", ".scorer.weights_proj."}};

constexpr Spelling kGgufGlmParts[] = {{".indexer.gate_proj.", ".indexer.index_kpool_compress_gate."},
                                      {".indexer.position_bias", ".indexer.index_kpool_compress_ape"}};

// What llama.cpp assumes is not what transformers does.
void translate_routing(Settings& settings, int usual_scoring) {
  constexpr const char* kScorings[] = {"softmax", "sigmoid", "", "sqrtsoftplus"};
  const std::string key = "gguf.expert_gating_func";
  const int scoring = settings.integer(key, 1, std::size(kScorings), usual_scoring);
  if (scoring == 3) settings.refuse(key);
  settings.erase_all(key);
  settings.set("scoring_func", std::string(kScorings[scoring - 1]), "expert_gating_func");
  unless_stated(settings, "norm_topk_prob", false);
  unless_stated(settings, "routed_scaling_factor", 1.0);
  unless_stated(settings, "first_k_dense_replace", int64_t{0});
}

// The first files of DeepSeek-V3 and R1 lack their groups, so those models are known by their shape.
void imply_groups(Settings& settings) {
  const auto count = [&](const char* key) { return settings.integer(key, 0, INT32_MAX, 0); };
  const bool is_v3 = settings.text("model_type") == "deepseek_v3" &&
                     settings.text("scoring_func") == "sigmoid" && count("num_local_experts") == 256 &&
                     count("num_hidden_layers") == 61;
  const bool assumes_groups = is_v3 && count("n_group") == 0;
  if (count("n_group") == 0) settings.set("n_group", int64_t{assumes_groups ? 8 : 1}, "expert_group_count");
  if (count("topk_group") == 0)
    settings.set("topk_group", int64_t{assumes_groups ? 4 : 1}, "expert_group_used_count");
}

// Stored for each layer, once for its routed experts and once for the shared one.
void translate_limit(Settings& settings) {
  std::optional<double> limit;
  for (const char* key : {"gguf.swiglu_clamp_exp", "gguf.swiglu_clamp_shexp"}) {
    for (const double own : settings.numbers(key)) {
      if (own != limit.value_or(own)) settings.refuse(key, "but all experts must have one limit");
      limit = own;
    }
    settings.erase_all(key);
  }
  settings.set("swiglu_limit", limit.value_or(0) == 0 ? std::nullopt : limit, "swiglu_clamp_exp");
}

// A file that has each head's maps apart gives the cache's widths as its heads', and theirs under other keys.
void translate_head_widths(Settings& settings) {
  const bool is_split = settings.has("gguf.attention.key_length_mla");
  const int turned = settings.integer("qk_rope_head_dim", 0, kMaxLatentSetting);
  const int key_width =
      settings.integer(is_split ? "gguf.attention.key_length_mla" : "head_dim", 1, kMaxLatentSetting);
  settings.set("qk_nope_head_dim", int64_t{key_width - turned}, "the unturned width of a key");
  settings.rename(is_split ? "gguf.attention.value_length_mla" : "gguf.attention.value_length", "v_head_dim");
  for (const char* key : {"gguf.attention.key_length_mla", "gguf.attention.value_length"})
    settings.erase_all(key);
}

void adapt_shared(CheckpointContents& contents, int usual_scoring) {
  drop_drafting_layers(contents);
  translate_routing(contents.settings, usual_scoring);
  imply_groups(contents.settings);
  // The shared experts' count gives their width too, and their tensors are held to that.
  contents.settings.erase_all("gguf.expert_shared_feed_forward_length");
  respell_tensors(contents, kBareParameters);
  for (auto& [name, tensor] : contents.tensors) {
    Shape& shape = tensor.stored.shape;
    const bool is_grouped = name.ends_with(".k_b_proj.weight") || name.ends_with(".v_b_proj.weight") ||
                            name.ends_with(".o_a_proj.weight");
    if (is_grouped && shape.size() == 3) shape = {tensor.stored.elements() / shape[2], shape[2]};
  }
}

// Each of the list's numbers as one of two names.
void name_flags(Settings& settings, const std::string& from, const std::string& to, const char* if_zero,
                const char* otherwise) {
  std::vector<std::string> names;
  for (const int64_t flag : settings.integers(from)) names.emplace_back(flag == 0 ? if_zero : otherwise);
  settings.erase_all(from);
  if (!names.empty()) settings.set(to, names, from);
}

}  // namespace

void adapt_deepseek_v3(CheckpointContents& contents) {
  Settings& settings = contents.settings;
  adapt_shared(contents, 1);
  translate_head_widths(settings);
  reshape_latent_tensors(contents);
  // A tenth of mscale_all_dim, which llama.cpp takes mscale to equal.
  const std::string key = "gguf.rope.scaling.yarn_log_multiplier";
  if (!settings.has(key)) return;
  for (const char* name : {"rope_parameters.mscale", "rope_parameters.mscale_all_dim"})
    settings.set(name, 10 * settings.number(key, 0, 100));
  settings.erase_all(key);
}

void adapt_deepseek_v4(CheckpointContents& contents) {
  adapt_shared(contents, 4);
  translate_limit(contents.settings);
  contents.settings.erase_all("gguf.embedding_length_out");  // the width of all streams
  respell_tensors(contents, kGgufDeepSeekV4Parts);
  reshape_latent_tensors(contents);
}

void adapt_glm5_next(CheckpointContents& contents) {
  Settings& settings = contents.settings;
  adapt_shared(contents, 2);
  translate_limit(settings);
  translate_head_widths(settings);
  name_flags(settings, "num_key_value_heads", "layer_types", "linear_attention", "indexed_attention");
  name_flags(settings, "gguf.attention.indexer.types", "indexer_types", "shared", "full");
  settings.set("linear_num_heads", int64_t{settings.integer("num_attention_heads", 1, kMaxLatentSetting)});
  respell_tensors(contents, kGgufGlmParts);
  reshape_latent_tensors(contents);
  for (auto& [name, tensor] : contents.tensors) {
    if (name.ends_with("_conv1d.weight")) tensor.stored.shape = {tensor.stored.elements()};
  }
  for (int layer = 0; layer < settings.integer("num_hidden_layers", 1, kMaxLatentSetting); ++layer) {
    const auto rates = contents.tensors.extract(fmt::format("blk.{}.ssm_a", layer));
    if (rates.empty()) continue;
    add_tensor(contents, fmt::format("model.layers.{}.self_attn.A_log", layer),
               log_of_negated(rates.mapped()));
  }
  contents.image_obstacle = kGlmImageObstacle;
}

}  // namespace turing::gguf_names
