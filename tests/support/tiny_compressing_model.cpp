#include "support/tiny_compressing_model.hpp"

#include <cmath>

#include "support/random_weights.hpp"
#include "support/tiny_model.hpp"

namespace turing {

GgufWriter tiny_compressing_gguf() {
  constexpr int kWidth = 32;  // of everything that can have it
  constexpr int kVocabulary = TinyModel{}.vocabulary, kHeads = 2, kExperts = 3, kStreams = 2;
  const std::vector<int64_t> spans{4, 128};
  const std::pair<std::string, int64_t> sizes[] = {{"context_length", 1024},
                                                   {"block_count", 2},
                                                   {"embedding_length", kWidth},
                                                   {"attention.head_count", kHeads},
                                                   {"attention.key_length", kWidth},
                                                   {"attention.q_lora_rank", kWidth},
                                                   {"attention.sliding_window", 9},
                                                   {"attention.output_group_count", kHeads},
                                                   {"attention.output_lora_rank", kWidth},
                                                   {"attention.indexer.head_count", kHeads},
                                                   {"attention.indexer.key_length", kWidth},
                                                   {"attention.indexer.top_k", 7},
                                                   {"expert_count", kExperts},
                                                   {"expert_used_count", 2},
                                                   {"expert_feed_forward_length", kWidth},
                                                   {"hash_layer_count", 0},
                                                   {"hyper_connection.count", kStreams}};
  GgufWriter gguf;
  gguf.fields = {{"general.architecture", std::string("deepseek4")},
                 {"deepseek4.attention.compress_ratios", spans},
                 {"deepseek4.expert_weights_norm", true}};
  for (const auto& [key, size] : sizes) gguf.fields["deepseek4." + key] = size;

  uint32_t seed = 0;
  const auto add = [&](const std::string& module, const Shape& shape, const char* leaf = ".weight") {
    const bool is_matrix = shape.size() > 1;
    const float reach = is_matrix ? 2.5F / std::sqrt(static_cast<float>(shape.back())) : 1.5F;
    gguf.add(module + leaf, shape, is_matrix ? ElementType::kQ4_0 : ElementType::kF32,
             random_floats(StoredTensor{.shape = shape}.elements(), ++seed, reach));
  };
  const auto add_weigher = [&](const std::string& at, int logits, int scales) {
    add(at + "fn", {logits, kStreams * kWidth});
    add(at + "base", {logits});
    add(at + "scale", {scales});
  };
  const auto add_compressor = [&](const std::string& at, int64_t span) {
    const int rows = span == 4 ? 2 * kWidth : kWidth;
    for (const char* part : {"kv", "gate"}) add(at + part, {rows, kWidth});
    add(at + "ape", {span * rows});
    add(at + "norm", {kWidth});
  };

  for (const char* name : {"token_embd", "output"}) add(name, {kVocabulary, kWidth});
  add("output_norm", {kWidth});
  add_weigher("output_hc_", kStreams, 1);
  for (int layer = 0; layer < 2; ++layer) {
    const std::string at = fmt::format("blk.{}.", layer);
    for (const char* part : {"hc_attn_", "hc_ffn_"}) add_weigher(at + part, kStreams * (2 + kStreams), 3);
    for (const char* part : {"attn_norm", "attn_q_a_norm", "attn_kv_a_norm", "ffn_norm"})
      add(at + part, {kWidth});
    for (const char* part : {"attn_q_a", "attn_kv", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"})
      add(at + part, {kWidth, kWidth});
    for (const char* part : {"attn_q_b", "attn_output_a"}) add(at + part, {kHeads * kWidth, kWidth});
    for (const char* part : {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"})
      add(at + part, {kExperts, kWidth, kWidth});
    add(at + "attn_output_b", {kWidth, kHeads * kWidth});
    add(at + "attn_sinks", {kHeads});
    add(at + "ffn_gate_inp", {kExperts, kWidth});
    add(at + "exp_probs_b", {kExperts}, ".bias");
    add_compressor(at + "attn_compressor_", spans[layer]);
  }
  add_compressor("blk.0.indexer_compressor_", 4);
  add("blk.0.indexer.attn_q_b", {kHeads * kWidth, kWidth});
  add("blk.0.indexer.proj", {kHeads, kWidth});
  return gguf;
}

}  // namespace turing
