#include <algorithm>
#include <cmath>

#include "formats/gguf.hpp"
#include "formats/gguf_names.hpp"
#include "formats/gguf_ollama.hpp"
#include "formats/gguf_projector.hpp"
#include "formats/gguf_rope.hpp"
#include "formats/multi_token_head.hpp"
#include "formats/readers.hpp"
#include "formats/stacked_experts.hpp"

namespace turing {
namespace {

using gguf_names::Architecture;

constexpr int kMaxGgufSetting = 1 << 24;  // families state tighter limits

const Architecture& find_architecture(const Metadata& metadata) {
  const auto& name = metadata.get<std::string>("general.architecture");
  std::string known;
  for (const Architecture& architecture : gguf_names::kArchitectures) {
    if (architecture.name.stored == name) return architecture;
    known += fmt::format(" {}", architecture.name.stored);
  }
  fail("the GGUF architecture {} is not supported; these are:{}", printable(name), known);
}

// The fields under `prefix`. Those in `spellings` take their common names; the rest go under "gguf.".
Settings translate(const Metadata& metadata, const std::string& prefix, std::span<const Spelling> spellings) {
  Settings settings("GGUF");
  for (const auto& [key, value] : metadata.entries) {
    if (key.starts_with(prefix)) settings.set("gguf." + key.substr(prefix.size()), value, key);
  }
  for (const auto& [stored, common] : spellings) {
    const std::string key(common);
    if (!settings.has(key)) settings.set(key, std::nullopt, prefix + std::string(stored));
    settings.rename("gguf." + std::string(stored), key);
  }
  return settings;
}

int head_width_of(const Settings& settings) {
  const int width = settings.integer("hidden_size", 1, kMaxGgufSetting);
  return settings.integer("head_dim", 1, kMaxGgufSetting,
                          width / settings.integer("num_attention_heads", 1, width));
}

void translate_rope_scaling(Settings& settings) {
  // GGUF scales linearly unless it says otherwise, and a factor of 0 means none.
  const std::string type = settings.text("rope_parameters.rope_type", "linear");
  if (type == "none" ||
      (type == "linear" && settings.number("rope_parameters.factor", 0, kMaxGgufSetting, 0) == 0)) {
    settings.set("rope_parameters.rope_type", std::nullopt);
    settings.set("rope_parameters.factor", std::nullopt);
  } else if (type == "linear") {
    settings.set("rope_parameters.rope_type", type);
  }
}

// Phi-3 alone may turn a part of each head.
int turned_width_of(const Settings& settings) {
  const int head_width = head_width_of(settings);
  return settings.text("model_type") == "phi3"
             ? settings.integer("gguf.rope.dimension_count", 2, head_width, head_width)
             : head_width;
}

void read_rope_factors(Settings& settings, TensorTable& tensors) {
  const Shape expected{turned_width_of(settings) / 2};
  for (const auto& [stored, common] : gguf_names::kFactorTensors) {
    const auto factors = tensors.extract(std::string(stored));
    if (factors.empty()) continue;
    const Tensor tensor{factors.mapped()};
    if (tensor.shape() != expected)
      fail("tensor {} has shape {}, not {}", stored, format_shape(tensor.shape()), format_shape(expected));
    const std::vector<float> values = tensor.floats();
    settings.set(std::string(common), std::vector<double>(values.begin(), values.end()), factors.key());
  }
  if (!settings.has("rope_parameters.long_factor") && !settings.has("rope_parameters.short_factor")) return;
  settings.set("rope_parameters.rope_type", std::string("longrope"));
  settings.set("rope_parameters.attention_factor", 1.0);
  settings.rename("gguf.rope.scaling.attn_factor", "rope_parameters.attention_factor");
}

// What llama.cpp takes an architecture to mean where its file is silent.
void imply_settings(Settings& settings) {
  const std::string type = settings.text("model_type");
  const int head_width = head_width_of(settings);
  if (type == "gemma2" || type == "gemma3_text") {
    const bool is_27b =
        settings.integer("num_hidden_layers", 1, kMaxGgufSetting) == (type == "gemma2" ? 46 : 62);
    const int share = settings.integer("hidden_size", 1, kMaxGgufSetting) /
                      settings.integer("num_attention_heads", 1, kMaxGgufSetting);
    settings.set("query_pre_attn_scalar", int64_t{is_27b ? share : head_width});
  }
  if (type == "gemma2") {
    unless_stated(settings, "sliding_window", int64_t{4096});
    unless_stated(settings, "attn_logit_softcapping", 50.0);
    unless_stated(settings, "final_logit_softcapping", 30.0);
  } else if (type == "granite" || type == "granitemoe") {
    unless_stated(settings, "attention_multiplier", 1 / std::sqrt(head_width));
    settings.require("gguf.rope.scaling.finetuned", true);  // which here says whether heads are turned at all
  } else if (type == "qwen3_vl_text" || type == "qwen3_vl_moe_text") {
    gguf_names::drop_fourth_axis(settings);
  } else if (type == "phi3") {
    gguf_names::set_turned_share(settings, turned_width_of(settings), head_width);
  }
}

// A field that has no common name must be harmless, or have the one value that changes nothing.
void check_other_fields(const Settings& settings) {
  const std::map<std::string_view, int64_t> neutral = {
      {"attention.value_length", head_width_of(settings)},
      {"rope.dimension_count", turned_width_of(settings)},
      {"rope.scaling.attn_factor", 1},
      {"expert_shared_feed_forward_length", 0},
  };
  for (const std::string& key : settings.keys_under("gguf.")) {
    if (neutral.contains(key)) {
      settings.require("gguf." + key, neutral.at(key));
    } else if (std::ranges::count(gguf_names::kHarmlessSettings, key) == 0) {
      settings.refuse("gguf." + key, "an unknown setting");
    }
  }
}

// What config.json states and GGUF leaves to be seen from its tensors.
void infer_settings(Settings& settings, const TensorTable& tensors) {
  const auto embedding = tensors.find("token_embd.weight");
  if (embedding == tensors.end() || embedding->second.shape.empty())
    fail("the model lacks tensor token_embd.weight");
  if (!settings.has("vocab_size"))
    settings.set("vocab_size", embedding->second.shape[0], "the vocabulary's size");
  settings.set("head_dim", int64_t{head_width_of(settings)}, "the width of a head");
  settings.set("tie_word_embeddings", !tensors.contains("output.weight"));
  settings.set("attention_bias", tensors.contains("blk.0.attn_q.bias"));
  settings.set("mlp_bias", tensors.contains("blk.0.ffn_up.bias"));
  if (const auto types = tensors.find("token_types.weight");
      types != tensors.end() && !types->second.shape.empty())
    settings.set("type_vocab_size", types->second.shape[0], "the number of token types");
  // GGUF files call Mistral models Llama.
  if (settings.text("model_type") == "llama" && settings.has("sliding_window"))
    settings.set("model_type", std::string("mistral"));
}

// Writers drop a dimension of 1.
void restore_single_rows(TensorTable& tensors) {
  for (const char* name : {"token_types.weight", "cls.output.weight"}) {
    const auto found = tensors.find(name);
    if (found != tensors.end() && found->second.shape.size() == 1)
      found->second.shape.insert(found->second.shape.begin(), 1);
  }
}

// GGUF does not say whether embeddings have unit length; llama.cpp's server gives them that.
std::optional<Readout> read_gguf_readout(const Settings& settings, const TensorTable& tensors) {
  enum PoolingType { kNone, kMean, kCls, kLast, kRank };
  const int type = settings.integer("pooling_type", kNone, kRank, kNone);
  const bool is_encoder = settings.text("model_type") == "bert";
  if (is_encoder && tensors.contains("cls.output.weight")) {
    // llama.cpp's converter drops BERT's, though not RoBERTa's.
    if (!tensors.contains("cls.weight"))
      fail("the file lacks the classifier's hidden layer, cls.weight; use the model's safetensors folder");
    return Readout::to_rank("cls", "cls.output");
  }
  if (type == kNone && !is_encoder) return std::nullopt;
  if (type == kNone || type == kRank)
    settings.refuse("pooling_type", "but must be 1 (mean), 2 (CLS) or 3 (last)");
  constexpr Pooling kPoolings[] = {Pooling::kMean, Pooling::kFirst, Pooling::kLast};
  return Readout{.pooling = kPoolings[type - kMean], .normalizes = true};
}

GenerationSettings read_gguf_generation(const Metadata& metadata) {
  GenerationSettings generation =
      read_sampling(translate(metadata, "general.sampling.", gguf_names::kSampling));
  for (const char* kind : {"eos", "eot", "eom"}) {
    if (const auto* id = metadata.find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", kind)))
      add_end_tokens(generation, {*id});
  }
  if (const auto* ids = metadata.find<std::vector<int64_t>>("tokenizer.ggml.eos_token_ids"))  // Ollama's
    add_end_tokens(generation, *ids);
  return generation;
}

// The language model runs even if this cannot.
void add_own_tower(CheckpointContents& contents, const Gguf& tower) {
  try {
    add_projector(contents, tower);
  } catch (const Error& error) {
    drop_vision(contents, fmt::format("cannot use its encoder: {}", error.what()));
  }
}

}  // namespace

CheckpointContents read_gguf_checkpoint(const std::filesystem::path& path) {
  Gguf gguf = read_gguf(path);
  if (is_projector(gguf.metadata)) {
    fail("{} is a vision projector (mmproj), not a model; name the model's own GGUF file", path.string());
  }
  if (gguf.metadata.entries.contains("adapter.type"))
    fail("{} is a LoRA adapter; give it to its model with --lora", path.string());
  const Architecture& architecture = find_architecture(gguf.metadata);
  const std::optional<Gguf> tower = normalise_ollama_file(gguf);
  std::vector spellings(std::begin(gguf_names::kSettings), std::end(gguf_names::kSettings));
  spellings.insert(spellings.end(), architecture.settings.begin(), architecture.settings.end());
  Settings settings = translate(gguf.metadata, std::string(architecture.name.stored) + ".", spellings);
  settings.set("model_type", std::string(architecture.name.common));
  translate_rope_scaling(settings);
  read_rope_factors(settings, gguf.tensors);
  imply_settings(settings);
  restore_single_rows(gguf.tensors);
  const std::optional<Readout> readout = read_gguf_readout(settings, gguf.tensors);
  if (readout) gguf.tensors.erase("output.weight");
  infer_settings(settings, gguf.tensors);

  CheckpointContents contents{
      .format = fmt::format("GGUF v{}", gguf.version), .settings = settings, .readout = readout};
  for (auto& [name, stored] : gguf.tensors) {
    Tensor tensor{std::move(stored)};
    const bool is_rotated =
        name.find(".attn_q.") != std::string::npos || name.find(".attn_k.") != std::string::npos;
    if (architecture.interleaves_rotary_pairs && is_rotated)
      tensor.interleaved_head_width = head_width_of(settings);
    if (name.ends_with("norm.weight")) tensor.offset = architecture.norm_offset;
    // A name that the architecture does not know stays as it is, for no family to claim.
    const std::string common = gguf_names::to_common(architecture.tensors, name).value_or(name);
    add_tensor(contents, common, std::move(tensor));
  }
  find_multi_token_head(contents, [adapt = architecture.adapt](CheckpointContents& head) {
    adapt(head);
    unstack_experts(head);
  });
  if (architecture.adapt != nullptr) architecture.adapt(contents);
  check_other_fields(contents.settings);
  unstack_experts(contents);
  contents.generation = read_gguf_generation(gguf.metadata);
  if (takes_projector(gguf.metadata))
    contents.image_obstacle = "no mmproj file was found for it; --mmproj names one";
  contents.gguf_metadata = std::move(gguf.metadata);
  if (tower) add_own_tower(contents, *tower);
  return contents;
}

}  // namespace turing
