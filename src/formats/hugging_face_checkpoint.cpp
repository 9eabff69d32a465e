#include <algorithm>

#include "formats/readers.hpp"
#include "formats/safetensors.hpp"

namespace turing {
namespace {

constexpr Spelling kGpt2Settings[] = {
    {"n_embd", "hidden_size"},         {"n_layer", "num_hidden_layers"},
    {"n_head", "num_attention_heads"}, {"n_positions", "max_position_embeddings"},
    {"n_inner", "intermediate_size"},  {"activation_function", "hidden_act"},
};

// Masks and frequencies, which older versions of transformers saved and none reads back.
constexpr std::string_view kBuffers[] = {".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"};

// GPT-2's linear layers are Conv1D modules, which store their weights transposed.
constexpr std::string_view kConv1dWeights[] = {".c_attn.weight", ".c_proj.weight", ".c_fc.weight"};

bool ends_with_any(std::string_view name, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool holds(const std::filesystem::path& folder, std::string_view name) {
  std::error_code absent;
  return exists(symlink_status(folder / name, absent));  // a broken link is reported when it is opened
}

// transformers 5 keeps under rope_parameters what earlier versions spread over several keys.
void gather_rope_parameters(Settings& config) {
  for (const std::string group : {"rope_parameters", "rope_scaling"}) {
    if (config.has(group)) config.refuse(group, "but must be an object");
    if (config.has(group + ".rope_type")) config.set(group + ".type", std::nullopt);
    config.rename(group + ".type", group + ".rope_type");
  }
  for (const std::string& key : config.keys_under("rope_scaling."))
    config.rename("rope_scaling." + key, "rope_parameters." + key);
  for (const std::string key : {"rope_theta", "partial_rotary_factor"}) {
    if (!config.has("rope_parameters." + key)) config.rename(key, "rope_parameters." + key);
  }
  config.rename("original_max_position_embeddings", "rope_parameters.original_max_position_embeddings");
}

Settings read_config(const std::filesystem::path& folder) {
  if (!holds(folder, "config.json"))
    fail("{} has no config.json; for a GGUF model, name the file", folder.string());
  Settings config = read_json_settings(folder / "config.json");
  if (!config.keys_under("quantization_config.").empty()) {
    fail(
        "config.json has a quantization_config ({}), which is not supported; use float weights or a GGUF "
        "file",
        printable(config.text("quantization_config.quant_method", "no quant_method")));
  }
  gather_rope_parameters(config);
  if (config.text("model_type") == "gpt2") {
    for (const auto& [stored, common] : kGpt2Settings) config.rename(stored, std::string(common));
  }
  return config;
}

TensorTable read_weights(const std::filesystem::path& folder) {
  if (holds(folder, "model.safetensors")) return read_safetensors(folder / "model.safetensors");
  if (holds(folder, "model.safetensors.index.json"))
    return read_safetensors_shards(folder / "model.safetensors.index.json");
  fail("{} has neither model.safetensors nor model.safetensors.index.json", folder.string());
}

}  // namespace

CheckpointContents read_hugging_face_folder(const std::filesystem::path& folder) {
  CheckpointContents contents{.format = "safetensors", .settings = read_config(folder)};

  const bool is_gpt2 = contents.settings.text("model_type") == "gpt2";
  const std::string body = is_gpt2 ? "transformer." : "model.";  // a model saved without its head lacks this
  for (auto& [stored_name, stored] : read_weights(folder)) {
    if (ends_with_any(stored_name, kBuffers)) continue;
    const bool is_whole = stored_name.starts_with(body) || stored_name.starts_with("lm_head.");
    const std::string name = is_whole ? stored_name : body + stored_name;
    const bool transposed = is_gpt2 && ends_with_any(name, kConv1dWeights);
    if (!contents.tensors.emplace(name, Tensor{std::move(stored), transposed}).second)
      fail("tensor {} is stored twice", printable(name));
  }

  if (holds(folder, "generation_config.json")) {
    const Settings generation = read_json_settings(folder / "generation_config.json");
    contents.generation = read_sampling(generation);
    add_end_tokens(contents.generation, generation.integers("eos_token_id"));
  }
  add_end_tokens(contents.generation, contents.settings.integers("eos_token_id"));
  return contents;
}

}  // namespace turing
