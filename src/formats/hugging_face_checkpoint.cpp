#include <algorithm>

#include "formats/eagle3.hpp"
#include "formats/hugging_face_vision.hpp"
#include "formats/latent_tensors.hpp"
#include "formats/multi_token_head.hpp"
#include "formats/quantised_modules.hpp"
#include "formats/qwen_hybrids.hpp"
#include "formats/readers.hpp"
#include "formats/recurrent_tensors.hpp"
#include "formats/safetensors.hpp"
#include "formats/sentence_transformers.hpp"
#include "formats/stacked_experts.hpp"

namespace turing {
namespace {

constexpr Spelling kGpt2Settings[] = {
    {"n_embd", "hidden_size"},         {"n_layer", "num_hidden_layers"},
    {"n_head", "num_attention_heads"}, {"n_positions", "max_position_embeddings"},
    {"n_inner", "intermediate_size"},  {"activation_function", "hidden_act"},
};

// Masks, frequencies and indices, which older versions of transformers saved and none reads back.
constexpr std::string_view kBuffers[] = {".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq",
                                         "embeddings.position_ids", "embeddings.token_type_ids"};

// The first BERT checkpoints have TensorFlow's names for these.
constexpr Spelling kNormEndings[] = {{"LayerNorm.gamma", "LayerNorm.weight"},
                                     {"LayerNorm.beta", "LayerNorm.bias"}};

// GPT-2's linear layers are Conv1D modules, which store their weights transposed.
constexpr std::string_view kConv1dWeights[] = {".c_attn.weight", ".c_proj.weight", ".c_fc.weight"};

// Parts of the names in a layer of experts.
constexpr Spelling kMixtureParts[] = {
    {".block_sparse_moe.", ".mlp."},
    {".mlp.router.layer.", ".mlp.gate."},
    {".mlp.router.", ".mlp.gate."},
    {".mlp.input_linear.", ".mlp.experts.gate_up_proj."},
    {".mlp.output_linear.", ".mlp.experts.down_proj."},
    {".w1.", ".gate_proj."},
    {".w3.", ".up_proj."},
    {".w2.", ".down_proj."},
};

// gpt-oss has bare parameters where others have modules.
constexpr Spelling kGptOssEndings[] = {{"_proj_bias", "_proj.bias"},
                                       {"_proj_blocks", "_proj.blocks"},
                                       {"_proj_scales", "_proj.scales"},
                                       {".sinks", ".sinks.weight"}};

bool ends_with_any(std::string_view name, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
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
  if (!is_present(folder / "config.json") && is_present(folder / "adapter_config.json"))
    fail("{} is a LoRA adapter; give it to its model with --lora", folder.string());
  if (!is_present(folder / "config.json"))
    fail("{} has no config.json; for a GGUF model, name the file", folder.string());
  Settings config = read_json_settings(folder, "config.json");
  if (eagle3::is_head(config)) eagle3::adapt_settings(config);
  read_vision_settings(config, folder);
  gather_rope_parameters(config);
  if (config.text("model_type") == "gpt2") {
    for (const auto& [stored, common] : kGpt2Settings) config.rename(stored, std::string(common));
  }
  config.rename("layer_norm_eps", "layer_norm_epsilon");
  return config;
}

TensorTable read_weights(const std::filesystem::path& folder) {
  if (is_present(folder / "model.safetensors")) return read_safetensors(folder / "model.safetensors");
  if (is_present(folder / "model.safetensors.index.json"))
    return read_safetensors_shards(folder / "model.safetensors.index.json");
  fail("{} has neither model.safetensors nor model.safetensors.index.json", folder.string());
}

// A model that was saved without its head lacks the name of its body.
std::string decoder_name(std::string stored, const std::string& body) {
  for (const std::string_view wrapper : {"language_model.", "model.language_model.", "model.text_model."}) {
    if (stored.starts_with(wrapper)) stored.erase(0, wrapper.size());
  }
  for (const auto& [part, common] : kMixtureParts) {
    if (const size_t at = stored.find(part); at != std::string::npos) stored.replace(at, part.size(), common);
  }
  return stored.starts_with(body) || stored.starts_with("lm_head.") ? stored : body + stored;
}

std::string encoder_name(std::string name) {
  if (name.starts_with("bert.") || name.starts_with("roberta.")) name.erase(0, name.find('.') + 1);
  return with_ending_respelled(std::move(name), kNormEndings);
}

// What a model that embeds or ranks keeps from its training to predict words and sentences.
bool is_leftover(std::string_view name, const Readout& readout) {
  return name.starts_with("lm_head.") || name.starts_with("cls.") ||
         (name.starts_with("pooler.") && !(readout.ranks && name.starts_with(readout.layers.front().module)));
}

void add_model_tensors(CheckpointContents& contents, const std::filesystem::path& folder) {
  const bool is_gpt2 = contents.settings.text("model_type") == "gpt2";
  bool has_vision = false;
  for (auto& [stored_name, stored] : read_weights(folder)) {
    if (ends_with_any(stored_name, kBuffers)) continue;
    if (contents.settings.has("vision_family") && is_vision_tensor(stored_name)) {
      if (auto named = vision_tensor(std::move(stored)))
        add_tensor(contents, named->first, std::move(named->second));
      has_vision = true;
      continue;
    }
    const std::string name = common_tensor_name(stored_name, contents.settings);
    if (contents.readout && is_leftover(name, *contents.readout)) continue;
    add_tensor(contents, name, {std::move(stored), is_gpt2 && ends_with_any(name, kConv1dWeights)});
  }
  // Fine-tunes of the language model alone often keep the whole config.json.
  if (!has_vision && contents.settings.has("vision_family"))
    contents.settings.set("vision_family", std::nullopt);
}

// Modules that predict further tokens, which are no part of the model. Some are stored as layers after the
// last, known by their norm of the next token's embedding.
void drop_further_predictions(CheckpointContents& contents) {
  constexpr std::string_view kMark = ".enorm.weight";
  std::vector<std::string> modules{"model.mtp."};
  for (const auto& [name, tensor] : contents.tensors) {
    if (name.starts_with("model.layers.") && name.ends_with(kMark))
      modules.push_back(name.substr(0, name.size() - kMark.size() + 1));
  }
  for (const std::string& module : modules) erase_tensors(contents, module);
}

StackLayout stack_layout(const std::string& model_type) {
  if (model_type == "gpt_oss") return {StackLayout::Order::kInputsFirst, true};
  return {model_type == "qwen3_vl_moe_text" ? StackLayout::Order::kEither
                                            : StackLayout::Order::kOutputsFirst};
}

void adapt_hugging_face_tensors(CheckpointContents& contents,
                                const std::optional<QuantizationConfig>& quantization) {
  if (quantization) join_quantised_modules(*quantization, contents);
  reshape_latent_tensors(contents);
  unstack_experts(contents, stack_layout(contents.settings.text("model_type")));
  flatten_filters(contents);
  separate_qwen_hybrid_maps(contents);
}

void add_module_tensors(CheckpointContents& contents, const std::filesystem::path& folder) {
  for (const std::filesystem::path file : sentence_transformers::module_files(folder).weights) {
    for (auto& [name, stored] : read_safetensors(folder / file))
      add_tensor(contents, fmt::format("{}.{}", file.parent_path().string(), name), {std::move(stored)});
  }
}

}  // namespace

std::string common_tensor_name(std::string stored, const Settings& settings) {
  if (sentence_transformers::is_encoder(settings)) return encoder_name(std::move(stored));
  const std::string type = settings.text("model_type");
  std::string name = decoder_name(std::move(stored), type == "gpt2" ? "transformer." : "model.");
  return type == "gpt_oss" ? with_ending_respelled(std::move(name), kGptOssEndings) : name;
}

CheckpointContents read_hugging_face_folder(const std::filesystem::path& folder) {
  CheckpointContents contents{.format = "safetensors", .settings = read_config(folder)};
  const std::optional<QuantizationConfig> quantization = read_quantization_config(contents.settings);
  contents.readout = sentence_transformers::read_readout(folder, contents.settings);
  if (contents.readout) contents.settings.set("tie_word_embeddings", true);  // so that no head is asked for
  add_model_tensors(contents, folder);
  respell_latent_folder(contents);
  if (contents.settings.text("model_type") == eagle3::kModelType) eagle3::adapt_tensors(contents);
  find_multi_token_head(
      contents, [quantization](CheckpointContents& head) { adapt_hugging_face_tensors(head, quantization); });
  drop_further_predictions(contents);
  adapt_hugging_face_tensors(contents, quantization);
  add_module_tensors(contents, folder);

  if (is_present(folder / "generation_config.json")) {
    const Settings generation = read_json_settings(folder, "generation_config.json");
    contents.generation = read_sampling(generation);
    add_end_tokens(contents.generation, generation.integers("eos_token_id"));
  }
  add_end_tokens(contents.generation, contents.settings.integers("eos_token_id"));
  return contents;
}

}  // namespace turing
