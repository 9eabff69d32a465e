#include <gtest/gtest.h>

#include <cmath>

#include "compute/reference/reference_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using enum ElementType;

class Loading : public testing::Test {
 protected:
  std::unique_ptr<Checkpoint> open(const GgufWriter& gguf, std::string_view quant = "") {
    return open_checkpoint(folder.write("tiny.gguf", gguf.bytes()), quant);
  }
  ModelInfo describe(const GgufWriter& gguf, std::string_view quant = "") {
    return describe_model(*open(gguf, quant));
  }
  ModelInfo describe_with(const std::string& key, const Metadata::Value& value) {
    GgufWriter gguf = tiny_gguf({});
    gguf.fields[key] = value;
    return describe(gguf);
  }

  TemporaryFolder folder;
  std::unique_ptr<Backend> backend = make_reference_backend();
};

TEST_F(Loading, MeasuresAModel) {
  constexpr int kInLayers = 2 * (2 * 256 * 64 + 2 * 128 * 64 + 3 * 96 * 64), kTable = 301 * 64,
                kNorms = 5 * 64;
  const ModelInfo untied = describe(tiny_gguf({.type = kF16}));
  EXPECT_EQ(untied.family, "llama");
  EXPECT_EQ(std::tuple(untied.vocabulary, untied.context, untied.layers, untied.width),
            std::tuple(301, 1024, 2, 64));
  EXPECT_EQ(std::tuple(untied.query_heads, untied.key_heads, untied.head_width), std::tuple(4, 2, 64));
  EXPECT_EQ(untied.prefill_weights, kInLayers - 3 * 96 * 64);  // without the last MLP
  EXPECT_EQ(untied.parameters, kInLayers + 2 * kTable + kNorms);
  EXPECT_EQ(untied.weight_bytes, 2 * (kInLayers + 2 * kTable) + 4 * kNorms);
  EXPECT_EQ(untied.step_bytes, untied.weight_bytes - 2 * kTable);
  EXPECT_EQ(untied.page_bytes, 2 * kPageTokens * 2 * 128 * 2);

  const auto tied = load_model(*open(tiny_gguf({.type = kF16, .tied = true})), *backend);
  EXPECT_EQ(tied->info().weight_bytes, untied.step_bytes);
  EXPECT_EQ(tied->info().step_bytes, untied.step_bytes);
}

TEST_F(Loading, QuantisesTheHeadMoreFinelyThanTheRest) {
  const ModelInfo info = describe(tiny_gguf({.width = 256}), "q4_k");
  const int whole_blocks = 2 * (2 * 256 + 2 * 128 + 2 * 96) * 256 + 301 * 256, way_down = 2 * 256 * 96;
  EXPECT_EQ(info.weight_bytes, stored_bytes(kQ4_K, whole_blocks) + stored_bytes(kQ5_0, way_down) +
                                   stored_bytes(kQ6_K, 301 * 256) + 4 * 5 * 256);
}

TEST_F(Loading, ChecksEverythingBeforeItReadsAnyWeights) {
  GgufWriter gguf = tiny_gguf({});
  const auto sound = open(gguf);
  resize_file(folder.path() / "tiny.gguf", 0);
  EXPECT_EQ(describe_model(*sound).layers, 2);
  EXPECT_FAILS(load_model(*sound, *backend), "truncated");

  gguf.tensors.erase("output_norm.weight");  // the last to be bound
  const auto lacking = open(gguf);
  resize_file(folder.path() / "tiny.gguf", 0);
  EXPECT_FAILS(load_model(*lacking, *backend), "lacks tensor model.norm.weight");
}

TEST_F(Loading, RefusesWeightsThatDoNotFitInMemory) {
  constexpr int64_t kWidth = 1 << 18;  // with as many tokens, 256 GiB in each of five matrices
  const auto tiny = open(tiny_gguf({.vocabulary = 64, .layers = 1, .hidden = 64}));
  CheckpointContents huge{.settings = tiny->settings(), .tensors = tiny->tensors()};
  for (const char* key : {"vocab_size", "hidden_size", "intermediate_size"}) huge.settings.set(key, kWidth);
  for (auto& [name, tensor] : huge.tensors) std::ranges::replace(tensor.stored.shape, 64, kWidth);
  EXPECT_FAILS(load_model(Checkpoint(huge, nullptr), *backend), "the weights need");
}

TEST_F(Loading, RefusesTensorsThatDoNotMatchTheSettings) {
  EXPECT_FAILS(describe_with("llama.block_count", int64_t{1}), "tensor blk.1.attn_norm.weight has no place");
  EXPECT_FAILS(describe_with("llama.block_count", int64_t{3}), "lacks tensor model.layers.2.");
  EXPECT_FAILS(describe_with("llama.feed_forward_length", int64_t{128}),
               "blk.0.ffn_gate.weight has shape [96, 64], but the model's settings call for [128, 64]");
  GgufWriter gguf = tiny_gguf({});
  gguf.add("blk.0.ffn_gate_inp.weight", {1}, kF32, {1});
  EXPECT_FAILS(describe(gguf), "tensor blk.0.ffn_gate_inp.weight has no place");
}

TEST_F(Loading, RefusesAnElementTypeByName) {
  GgufWriter gguf = tiny_gguf({});
  gguf.tensors["blk.1.attn_v.weight"].type_number = 21;
  EXPECT_FAILS(describe(gguf), "blk.1.attn_v.weight has element type IQ3_S");
  gguf.tensors["blk.1.attn_v.weight"].type_number = 43;
  EXPECT_FAILS(describe(gguf), "element type F8_E4M3");
  gguf.tensors["blk.1.attn_v.weight"].type_number = 999;
  EXPECT_FAILS(describe(gguf), "element type number 999");
}

TEST_F(Loading, TakesADecoderWithAPoolingTypeForAnEmbeddingModel) {
  const ModelInfo info = describe_with("llama.pooling_type", int64_t{3});
  EXPECT_EQ(info.task, Task::kEmbed);
  EXPECT_EQ(info.output_width, info.width);
  EXPECT_EQ(describe_with("llama.pooling_type", int64_t{0}).task, Task::kGenerate);
  EXPECT_FAILS(describe_with("llama.pooling_type", int64_t{4}), "llama.pooling_type is 4");
}

TEST_F(Loading, RefusesSettingsByTheirNamesInTheFile) {
  const std::pair<std::string, Metadata::Value> cases[] = {
      {"llama.block_count", int64_t{2'000'000'000}},
      {"llama.embedding_length", int64_t{-64}},
      {"llama.context_length", int64_t{0}},
      {"llama.attention.head_count", int64_t{0}},
      {"llama.attention.head_count_kv", int64_t{3}},
      {"llama.attention.head_count_kv", std::vector<int64_t>{2, 2}},
      {"llama.attention.value_length", int64_t{32}},
      {"llama.attention.layer_norm_rms_epsilon", std::nan("")},
      {"llama.attention.causal", false},
      {"llama.rope.dimension_count", int64_t{32}},
      {"llama.rope.freq_base", 0.0},
      {"llama.rope.scaling.type", std::string("invented")},
      {"llama.expert_shared_feed_forward_length", int64_t{8}},
      {"llama.final_logit_softcapping", 30.0},
  };
  for (const auto& setting : cases)
    EXPECT_FAILS(describe_with(setting.first, setting.second), setting.first + " is ");
  EXPECT_FAILS(describe_with("general.architecture", std::string("mamba")), "architecture mamba");

  GgufWriter gguf = tiny_gguf({});
  gguf.fields.erase("llama.context_length");
  EXPECT_FAILS(describe(gguf), "llama.context_length is missing");
}

TEST_F(Loading, RefusesUnusableRopeFrequencies) {
  GgufWriter gguf = tiny_gguf({});
  gguf.add("rope_freqs.weight", {31}, kF32, std::vector<float>(31, 1));
  EXPECT_FAILS(describe(gguf), "rope_freqs.weight has shape [31]");
  gguf.add("rope_freqs.weight", {32}, kF32, std::vector<float>(32, 0));
  EXPECT_FAILS(describe(gguf), "32 positive numbers");
}

TEST_F(Loading, YarnExtendsTheContext) {
  GgufWriter gguf = tiny_gguf({});
  gguf.fields["llama.rope.scaling.type"] = std::string("yarn");
  gguf.fields["llama.rope.scaling.factor"] = 4.0;
  EXPECT_EQ(describe(gguf).context, 4096);
}

TEST_F(Loading, KnowsItsArchitectures) {
  EXPECT_TRUE(is_known_architecture("qwen3"));
  EXPECT_FALSE(is_known_architecture("qwen2_moe"));
}

TEST_F(Loading, AStepRefusesTokensAndPositionsOutsideTheModel) {
  const auto model = load_model(*open(tiny_gguf({.context = 2})), *backend);
  EXPECT_FAILS(run_prompts(*model, *backend, {{301}}, 1), "token 301");
  EXPECT_FAILS(run_prompts(*model, *backend, {{-7}}, 1), "token -7");
  EXPECT_FAILS(run_prompts(*model, *backend, {{1, 2, 3}}, 1), "position 2");
}

}  // namespace
}  // namespace turing
