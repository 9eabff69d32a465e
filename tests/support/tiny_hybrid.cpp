#include "support/tiny_hybrid.hpp"

#include <cmath>

#include "support/random_weights.hpp"

namespace turing {

GgufWriter tiny_hybrid_gguf(const TinyModel& model) {
  constexpr int kKeyHeads = 2, kValueHeads = 4, kHeadWidth = 64, kTaps = 4;
  constexpr int kValues = kValueHeads * kHeadWidth, kChannels = 2 * kKeyHeads * kHeadWidth + kValues;
  GgufWriter gguf = tiny_gguf(model);
  for (const auto& [key, value] : std::exchange(gguf.fields, {}))
    gguf.fields[key.starts_with("llama.") ? "qwen35" + key.substr(key.find('.')) : key] = value;
  gguf.fields["general.architecture"] = std::string("qwen35");
  gguf.fields["qwen35.rope.dimension_sections"] = std::vector<int64_t>{3, 3, 2, 0};
  for (const auto& [key, size] : {std::pair{"full_attention_interval", 2},
                                  {"rope.dimension_count", 16},
                                  {"ssm.conv_kernel", kTaps},
                                  {"ssm.group_count", kKeyHeads},
                                  {"ssm.time_step_rank", kValueHeads},
                                  {"ssm.state_size", kHeadWidth},
                                  {"ssm.inner_size", kValues}})
    gguf.fields[fmt::format("qwen35.{}", key)] = int64_t{size};

  uint32_t seed = model.seed;
  for (int layer = 0; layer < model.layers; ++layer) {
    const std::string at = fmt::format("blk.{}.", layer);
    const auto add_matrix = [&](const char* module, int rows, int columns, ElementType type) {
      gguf.add(at + module + ".weight", {rows, columns}, type,
               random_floats(static_cast<size_t>(rows) * columns, ++seed, 2.5F / std::sqrt(columns)));
    };
    const auto add_vector = [&](const char* name, int size, float value) {
      gguf.add(at + name, {size}, ElementType::kF32, std::vector(size, value));
    };
    gguf.tensors[at + "post_attention_norm.weight"] = gguf.tensors.extract(at + "ffn_norm.weight").mapped();
    gguf.tensors.erase(at + "attn_q.weight");
    if (layer % 2 == 1) {
      add_matrix("attn_q", 2 * model.query_heads * model.head_width, model.width, model.type);
      add_vector("attn_q_norm.weight", model.head_width, 1);
      add_vector("attn_k_norm.weight", model.head_width, 1);
      continue;
    }
    for (const char* module : {"attn_k", "attn_v", "attn_output"})
      gguf.tensors.erase(at + module + ".weight");
    add_matrix("attn_qkv_gate", kChannels + kValues, model.width, model.type);
    add_matrix("ssm_beta_alpha", 2 * kValueHeads, model.width, ElementType::kF32);
    add_matrix("ssm_conv1d", kChannels, kTaps, ElementType::kF32);
    add_matrix("ssm_out", model.width, kValues, model.type);
    add_vector("ssm_a", kValueHeads, -0.02F);
    add_vector("ssm_dt.bias", kValueHeads, 0);
    add_vector("ssm_norm.weight", kHeadWidth, 1);
  }
  return gguf;
}

}  // namespace turing
