#include "formats/gguf_qwen_hybrids.hpp"

#include "formats/gguf_drafting.hpp"
#include "formats/gguf_rope.hpp"
#include "formats/qwen_hybrids.hpp"
#include "formats/recurrent_tensors.hpp"

namespace turing::gguf_names {
namespace {

constexpr int kMaxHybridCount = 1 << 10;  // of layers and of heads, as for every family

int take_integer(Settings& settings, const std::string& key, int least, int most,
                 std::optional<int> fallback = {}) {
  const int value = settings.integer(key, least, most, fallback);
  settings.set(key, std::nullopt);
  return value;
}

void adapt_layer_types(Settings& settings, int layers) {
  const std::string key = "gguf.attention.recurrent_layers";
  if (!settings.has(key)) return;
  const std::vector<int64_t> recurs = settings.integers(key);
  if (std::ssize(recurs) < layers) settings.refuse(key, fmt::format("but not one of {} items", layers));
  std::vector<std::string> types(layers);
  for (int layer = 0; layer < layers; ++layer)
    types[layer] = recurs[layer] != 0 ? "linear_attention" : "full_attention";
  settings.set("layer_types", types);
  settings.set(key, std::nullopt);
}

void adapt_heads(Settings& settings) {
  const int value_heads = settings.integer("linear_num_value_heads", 1, kMaxHybridCount);
  if (settings.integer("gguf.ssm.inner_size", 1, INT32_MAX) % value_heads != 0)
    settings.refuse("gguf.ssm.inner_size", fmt::format("which {} heads cannot share", value_heads));
  settings.set("linear_value_head_dim",
               int64_t{take_integer(settings, "gguf.ssm.inner_size", 1, INT32_MAX) / value_heads},
               "the width of a head's values");

  const int head_width = settings.integer("head_dim", 1, kMaxHybridCount);
  const int turned = take_integer(settings, "gguf.rope.dimension_count", 2, head_width, head_width);
  set_turned_share(settings, turned, head_width);
  if (settings.text("model_type") == "qwen3_next") return;

  // The converter reorders the value heads, which cannot be undone within out_proj's blocks.
  settings.set("linear_value_heads_take_turns", true);
  drop_fourth_axis(settings);
}

void adapt_layer(CheckpointContents& contents, int layer) {
  auto& tensors = contents.tensors;
  const std::string stored = fmt::format("blk.{}.", layer), at = fmt::format("model.layers.{}.", layer);
  if (auto rates = tensors.extract(stored + "ssm_a"))
    add_tensor(contents, at + "linear_attn.A_log", log_of_negated(rates.mapped()));
  if (auto bias = tensors.extract(stored + "ssm_dt.bias"))
    add_tensor(contents, at + "linear_attn.dt_bias", bias.mapped());
  // The one norm whose weights are not centred on 0.
  if (const auto norm = tensors.find(at + "linear_attn.norm.weight"); norm != tensors.end())
    norm->second.offset = 0;
  // Writers drop a dimension of 1.
  if (const auto share = tensors.find(at + "mlp.shared_expert_gate.weight"); share != tensors.end()) {
    Shape& shape = share->second.stored.shape;
    if (shape.size() == 1) shape.insert(shape.begin(), 1);
  }
  if (tensors.contains(at + "self_attn.q_proj.bias")) contents.settings.set("attention_bias", true);
}

}  // namespace

void adapt_qwen_hybrid(CheckpointContents& contents) {
  const int layers = drop_drafting_layers(contents);
  adapt_layer_types(contents.settings, layers);
  adapt_heads(contents.settings);
  for (int layer = 0; layer < layers; ++layer) adapt_layer(contents, layer);
  flatten_filters(contents);
  separate_qwen_hybrid_maps(contents);
}

}  // namespace turing::gguf_names
