#include "formats/gguf_ollama.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/gguf_projector_names.hpp"

namespace turing {
namespace {

using namespace gguf_names;

// Ollama's names, and llama.cpp's.
constexpr Spelling kTowerTensors[] = {
    {"v.patch_embedding", "v.patch_embd"},
    {"v.position_embedding", "v.position_embd"},
    {"v.blk.{}.layer_norm1", "v.blk.{}.ln1"},
    {"v.blk.{}.attn_output", "v.blk.{}.attn_out"},
    {"v.blk.{}.layer_norm2", "v.blk.{}.ln2"},
    {"v.blk.{}.mlp.fc1", "v.blk.{}.ffn_up"},
    {"v.blk.{}.mlp.fc2", "v.blk.{}.ffn_down"},
    {"v.post_layernorm", "v.post_ln"},
    {"mm.mm_soft_emb_norm", "mm.soft_emb_norm"},
    {"mm.mm_input_projection", "mm.input_projection"},

    {"v.patch_embed", "v.patch_embd"},
    {"v.pos_embed", "v.position_embd"},
    {"v.blk.{}.norm1", "v.blk.{}.ln1"},
    {"v.blk.{}.norm2", "v.blk.{}.ln2"},
    {"v.blk.{}.mlp.linear_fc1", "v.blk.{}.ffn_up"},
    {"v.blk.{}.mlp.linear_fc2", "v.blk.{}.ffn_down"},
    {"v.merger.norm", "v.post_ln"},
    {"v.merger.linear_fc1", "mm.0"},
    {"v.merger.linear_fc2", "mm.2"},
    {"v.deepstack_merger.{}.norm", "v.deepstack.{}.norm"},
    {"v.deepstack_merger.{}.linear_fc1", "v.deepstack.{}.fc1"},
    {"v.deepstack_merger.{}.linear_fc2", "v.deepstack.{}.fc2"},
};

constexpr Spelling kQwenHybridEndings[] = {{".ssm_dt", ".ssm_dt.bias"}};

constexpr Spelling kOllamaGptOssEndings[] = {{".attn_out.weight", ".attn_output.weight"},
                                             {".attn_out.bias", ".attn_output.bias"},
                                             {".attn_sinks", ".attn_sinks.weight"},
                                             {".ffn_norm.weight", ".post_attention_norm.weight"}};

// Ollama lays out Gemma's chats with a Go template, so the file has none. Gemma has no turn for the system.
constexpr const char* kGemma3Template = R"({{- bos_token -}}
{%- set turn = namespace(is_open=false) -%}
{%- for message in messages -%}
  {%- if not turn.is_open -%}
    {{- '<start_of_turn>' ~ ('model' if message.role == 'assistant' else 'user') ~ '\n' -}}
  {%- endif -%}
  {%- if message.content is string -%}
    {{- message.content | trim -}}
  {%- else -%}
    {%- for part in message.content or [] -%}
      {{- '<start_of_image>' if part.type == 'image' else part.text | trim -}}
    {%- endfor -%}
  {%- endif -%}
  {%- set leads = not loop.last and messages[loop.index].role != 'assistant' -%}
  {%- set turn.is_open = message.role == 'system' and leads -%}
  {{- '\n\n' if turn.is_open else '<end_of_turn>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- '<start_of_turn>model\n' -}}
{%- endif -%})";

constexpr std::string_view kGemma3Controls[] = {"<start_of_turn>", "<end_of_turn>", "<start_of_image>",
                                                "<end_of_image>"};

// The fields of one architecture, by their names within it.
class Fields {
 public:
  Fields(Metadata& metadata, std::string_view start) : metadata_(metadata), start_(start) {}

  bool has(std::string_view name) const { return metadata_.entries.contains(key(name)); }
  int64_t count(std::string_view name) const { return has(name) ? metadata_.get<int64_t>(key(name)) : 0; }
  template <class T>
  const T* find(std::string_view name) const {
    return has(name) ? std::get_if<T>(&metadata_.entries.at(key(name))) : nullptr;
  }

  void set(std::string_view name, Metadata::Value value) { metadata_.entries[key(name)] = std::move(value); }
  void assume(std::string_view name, Metadata::Value value) {
    if (!has(name)) set(name, std::move(value));
  }
  void erase(std::string_view name) { metadata_.entries.erase(key(name)); }
  // Any other value stays, to be refused.
  void erase_if_is(std::string_view name, const Metadata::Value& harmless) {
    if (has(name) && metadata_.entries.at(key(name)) == harmless) erase(name);
  }
  void rename(std::string_view from, std::string_view to) {
    if (auto entry = metadata_.entries.extract(key(from))) assume(to, std::move(entry.mapped()));
  }

 private:
  std::string key(std::string_view name) const { return start_ + std::string(name); }

  Metadata& metadata_;
  std::string start_;
};

// Ollama writes a setting that its source lacks as zero or as an empty list.
bool is_blank(const Metadata::Value& value) {
  return value == Metadata::Value(int64_t{0}) || value == Metadata::Value(std::vector<double>());
}

Gguf take_tower(Gguf& model, const std::string& architecture, std::string_view projector_type) {
  Gguf tower{.version = model.version};
  tower.metadata.entries = {{"general.architecture", std::string(kProjectorArchitecture)},
                            {"clip.projector_type", std::string(projector_type)}};
  const std::string start = architecture + ".vision.";
  Fields fields(tower.metadata, kVisionPrefix);
  std::erase_if(model.metadata.entries, [&](const auto& entry) {
    if (!entry.first.starts_with(start)) return false;
    if (!is_blank(entry.second)) fields.set(entry.first.substr(start.size()), entry.second);
    return true;
  });

  const auto* stated = fields.find<std::vector<int64_t>>("deepstack_visual_indexes");
  const std::vector<int64_t> taps = stated != nullptr ? *stated : std::vector<int64_t>();
  std::vector<int64_t> order(std::min(taps.size(), kMaxDeepstack));
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(model.tensors, [&](const auto& entry) {
    const auto& [stored, tensor] = entry;
    if (!stored.starts_with("v.") && !stored.starts_with("mm.")) return false;
    const std::string name = to_common(kTowerTensors, stored).value_or(stored);
    if (!tower.tensors.emplace(renumbered(name, kDeepstack, order, taps), tensor).second)
      fail("tensor {} is stored twice", printable(stored));
    return true;
  });
  return tower;
}

// Its list has <image_soft_token>, which may have no embedding, and calls some control tokens ordinary.
void mend_gemma3_vocabulary(Gguf& model) {
  Fields fields(model.metadata, "tokenizer.ggml.");
  const auto* listed = fields.find<std::vector<std::string>>("tokens");
  const auto* listed_types = fields.find<std::vector<int64_t>>("token_type");
  const auto embedding = model.tensors.find("token_embd.weight");
  if (listed == nullptr || listed_types == nullptr || listed->size() != listed_types->size() ||
      embedding == model.tensors.end() || embedding->second.shape.empty())
    return;  // for the readers of those to refuse

  const size_t size = std::min<size_t>(listed->size(), embedding->second.shape[0]);
  std::vector<int64_t> types(listed_types->begin(), listed_types->begin() + size);
  constexpr int64_t kControl = 3;
  for (size_t token = 0; token < size; ++token) {
    if (std::ranges::count(kGemma3Controls, (*listed)[token]) > 0) types[token] = kControl;
  }
  if (std::ranges::count(*listed, kGemma3Controls[0]) > 0)
    model.metadata.entries.try_emplace("tokenizer.chat_template", std::string(kGemma3Template));
  fields.set("token_type", std::move(types));
  fields.set("tokens", std::vector(listed->begin(), listed->begin() + size));
  if (const auto* scores = fields.find<std::vector<double>>("scores");
      scores != nullptr && scores->size() > size)
    fields.set("scores", std::vector(scores->begin(), scores->begin() + size));
  fields.assume("add_space_prefix", false);
}

// Ollama lists the layers that have a window, where llama.cpp has a period. An irregular list stays one.
void mend_window_pattern(Fields& fields) {
  const auto* slides = fields.find<std::vector<int64_t>>("attention.sliding_window_pattern");
  if (slides == nullptr) return;
  const int64_t period = std::ranges::find(*slides, 0) - slides->begin() + 1;
  for (int64_t layer = 0; layer < std::ssize(*slides); ++layer) {
    if (((*slides)[layer] == 0) != ((layer + 1) % period == 0)) return;
  }
  fields.set("attention.sliding_window_pattern", period);
}

Gguf normalise_gemma3(Gguf& model, Fields text) {
  text.rename("rope.global.freq_base", "rope.freq_base");
  text.rename("rope.local.freq_base", "rope.freq_base_swa");
  text.assume("rope.freq_base", 1e6);
  text.assume("attention.layer_norm_rms_epsilon", 1e-6);
  mend_window_pattern(text);
  // Ollama too knows the published sizes by their depth: the 1B's file has a cap that the model lacks, and
  // the others' lack their scaling.
  const int64_t layers = text.count("block_count");
  if (text.count("attention.sliding_window") < text.count("context_length")) {
    if (layers == 26) text.erase("final_logit_softcapping");
    if (layers == 34 || layers == 48 || layers == 62) {
      text.assume("rope.scaling.type", std::string("linear"));
      text.assume("rope.scaling.factor", 8.0);
    }
  }
  mend_gemma3_vocabulary(model);

  Gguf tower = take_tower(model, "gemma3", "gemma3");
  Fields vision(tower.metadata, kVisionPrefix);
  const int64_t tokens = text.has("mm.tokens_per_image") ? text.count("mm.tokens_per_image") : 256;
  text.erase("mm.tokens_per_image");
  if (tokens > 0 && vision.count("patch_size") > 0) {
    vision.set("projector.scale_factor", vision.count("image_size") / vision.count("patch_size") /
                                             static_cast<int64_t>(std::sqrt(tokens)));
  }
  return tower;
}

// Under any of three names, and without the fourth axis.
void mend_rope_sections(Fields& text) {
  text.rename("rope.mrope_section", "rope.dimension_sections");
  text.rename("mrope_sections", "rope.dimension_sections");
  if (const auto* three = text.find<std::vector<int64_t>>("rope.dimension_sections");
      three != nullptr && three->size() == 3)
    text.set("rope.dimension_sections", std::vector<int64_t>{(*three)[0], (*three)[1], (*three)[2], 0});
}

void mend_experts(const Gguf& model, Fields& text) {
  text.erase_if_is("norm_top_k_prob", true);
  text.erase_if_is("feed_forward_length", int64_t{0});
  const auto gates = model.tensors.find("blk.0.ffn_gate_exps.weight");
  if (gates != model.tensors.end() && gates->second.shape.size() == 3)
    text.assume("expert_feed_forward_length", int64_t{gates->second.shape[1]});
}

void respell_endings(Gguf& model, std::span<const Spelling> endings) {
  TensorTable respelled;
  for (auto& [stored, tensor] : model.tensors) {
    const std::string name = with_ending_respelled(stored, endings);
    if (!respelled.emplace(name, std::move(tensor)).second)
      fail("tensor {} is stored twice", printable(name));
  }
  model.tensors = std::move(respelled);
}

Gguf take_qwen_tower(Gguf& model, const std::string& architecture, Fields& text) {
  Gguf tower = take_tower(model, architecture, "qwen3vl_merger");
  Fields vision(tower.metadata, kVisionPrefix);
  if (const auto* taps = vision.find<std::vector<int64_t>>("deepstack_visual_indexes"))
    text.assume("n_deepstack_layers", int64_t{std::ssize(*taps)});
  vision.erase("deepstack_visual_indexes");
  vision.erase("num_positional_embeddings");
  vision.rename("shortest_edge", "image_min_pixels");
  vision.rename("longest_edge", "image_max_pixels");
  return tower;
}

Gguf normalise_qwen3_vl(Gguf& model, const std::string& architecture, Fields text) {
  mend_rope_sections(text);
  text.assume("rope.dimension_sections", std::vector<int64_t>{24, 20, 20, 0});
  mend_experts(model, text);
  return take_qwen_tower(model, architecture, text);
}

// Ollama lists each layer's heads, with none for one that recurs. An irregular list stays one.
void mend_head_counts(Fields& text) {
  const auto* counts = text.find<std::vector<int64_t>>("attention.head_count_kv");
  if (counts == nullptr || counts->empty()) return;
  const int64_t heads = std::ranges::max(*counts);
  std::vector<int64_t> recurs;
  for (const int64_t count : *counts) {
    if (count != 0 && count != heads) return;
    recurs.push_back(count == 0 ? 1 : 0);
  }
  text.assume("attention.recurrent_layers", std::move(recurs));
  text.set("attention.head_count_kv", heads);
}

// No one mark tells Ollama's from llama.cpp's, in which there is nothing for this to change.
Gguf normalise_qwen_hybrid(Gguf& model, const std::string& architecture, Fields text) {
  mend_head_counts(text);
  mend_rope_sections(text);
  mend_experts(model, text);
  text.erase_if_is("ssm.v_head_reordered", architecture != "qwen3next");
  text.erase_if_is("rope.mrope_interleaved", true);
  for (const char* name : {"image_token_id", "vision_start_token_id", "vision_end_token_id"})
    text.erase(name);
  std::erase_if(model.tensors, [](const auto& entry) { return entry.first.starts_with("mtp."); });
  respell_endings(model, kQwenHybridEndings);
  return take_qwen_tower(model, architecture, text);
}

void normalise_gpt_oss(Gguf& model, Fields text) {
  for (const char* joined : {"blk.0.attn_qkv.weight", "blk.0.ffn_gate_up_exps.weight"}) {
    if (model.tensors.contains(joined))
      fail("tensor {} is of Ollama's first layout of gptoss, which is not supported", joined);
  }
  text.assume("rope.scaling.type", std::string("yarn"));
  mend_experts(model, text);
  respell_endings(model, kOllamaGptOssEndings);
  model.metadata.entries["tokenizer.ggml.pre"] = std::string("gpt-4o");  // the file says "default"
}

}  // namespace

std::optional<Gguf> normalise_ollama_file(Gguf& model) {
  const std::string architecture = model.metadata.get<std::string>("general.architecture");
  const Fields text(model.metadata, architecture + ".");
  const bool has_tower = text.has("vision.block_count");
  Gguf tower;
  if (architecture == "gemma3" && (has_tower || text.has("rope.local.freq_base"))) {
    tower = normalise_gemma3(model, text);
  } else if ((architecture == "qwen3vl" || architecture == "qwen3vlmoe") &&
             (has_tower || !text.has("rope.dimension_sections"))) {
    tower = normalise_qwen3_vl(model, architecture, text);
  } else if (architecture == "qwen3next" || architecture == "qwen35" || architecture == "qwen35moe") {
    tower = normalise_qwen_hybrid(model, architecture, text);
  } else if (architecture == "gptoss") {
    normalise_gpt_oss(model, text);
  }
  return tower.tensors.empty() ? std::nullopt : std::optional(std::move(tower));
}

}  // namespace turing
