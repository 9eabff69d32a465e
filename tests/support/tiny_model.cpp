#include "support/tiny_model.hpp"

#include <cmath>
#include <random>

namespace turing {

GgufWriter tiny_gguf(const TinyModel& model) {
  const std::string name = model.gemma ? "gemma2" : model.experts > 0 ? "granitemoe" : "llama";
  GgufWriter gguf;
  gguf.fields = {
      {"general.architecture", name},
      {name + ".context_length", int64_t{model.context}},
      {name + ".block_count", int64_t{model.layers}},
      {name + ".embedding_length", int64_t{model.width}},
      {name + ".feed_forward_length", int64_t{model.hidden}},
      {name + ".attention.head_count", int64_t{model.query_heads}},
      {name + ".attention.head_count_kv", int64_t{model.key_heads}},
      {name + ".attention.key_length", int64_t{model.head_width}},
      {name + ".attention.layer_norm_rms_epsilon", 1e-5},
  };
  if (model.window > 0) gguf.fields[name + ".attention.sliding_window"] = int64_t{model.window};
  if (model.experts > 0) {
    gguf.fields[name + ".expert_count"] = int64_t{model.experts};
    gguf.fields[name + ".expert_used_count"] = int64_t{model.chosen};
  }

  std::mt19937 random(model.seed);
  const auto numbers = [&](int count, float middle, float reach) {
    std::vector<float> values(count);
    for (float& value : values)
      value = std::uniform_real_distribution(middle - reach, middle + reach)(random);
    return values;
  };
  const auto add_matrix = [&](const std::string& module, int rows, int columns, int experts = 0) {
    gguf.add(
        module + (experts > 0 ? "_exps.weight" : ".weight"),
        experts > 0 ? Shape{experts, rows, columns} : Shape{rows, columns}, model.type,
        numbers(std::max(experts, 1) * rows * columns, 0, 2.5F / std::sqrt(static_cast<float>(columns))));
  };
  const auto add_norm = [&](const std::string& module) {
    gguf.add(module + ".weight", {model.width}, ElementType::kF32, numbers(model.width, 1, 0.5F));
  };

  add_matrix("token_embd", model.vocabulary, model.width);
  for (int layer = 0; layer < model.layers; ++layer) {
    const std::string at = fmt::format("blk.{}.", layer);
    add_norm(at + "attn_norm");
    add_matrix(at + "attn_q", model.query_heads * model.head_width, model.width);
    add_matrix(at + "attn_k", model.key_heads * model.head_width, model.width);
    add_matrix(at + "attn_v", model.key_heads * model.head_width, model.width);
    add_matrix(at + "attn_output", model.width, model.query_heads * model.head_width);
    add_norm(at + "ffn_norm");
    if (model.gemma) {
      add_norm(at + "post_attention_norm");
      add_norm(at + "post_ffw_norm");
    }
    if (model.experts > 0) add_matrix(at + "ffn_gate_inp", model.experts, model.width);
    add_matrix(at + "ffn_gate", model.hidden, model.width, model.experts);
    add_matrix(at + "ffn_up", model.hidden, model.width, model.experts);
    add_matrix(at + "ffn_down", model.width, model.hidden, model.experts);
  }
  add_norm("output_norm");
  if (!model.tied) add_matrix("output", model.vocabulary, model.width);
  return gguf;
}

}  // namespace turing
