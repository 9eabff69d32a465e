#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "compute/reference/reference_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using enum ElementType;

// TURING_FUZZ_ROUNDS asks for a longer run.
int mutation_rounds() {
  const char* rounds = std::getenv("TURING_FUZZ_ROUNDS");
  return rounds == nullptr ? 600 : std::stoi(rounds);
}

// With a few changes among its first `reach` bytes.
std::string mutated(std::string_view sound, size_t reach, std::mt19937& random) {
  constexpr char kTelling[] = "\0\1\2\10\11\177\200\377-0189e.\"[]{},\n";
  std::string bytes(sound);
  for (int changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
    const size_t at = random() % std::min(reach, bytes.size());
    const char telling = kTelling[random() % (sizeof kTelling - 1)];
    switch (random() % 12) {
      case 0: bytes.resize(at); break;
      case 1: bytes.erase(at, 1); break;
      case 2: bytes.insert(at, 1 + random() % 20, telling); break;
      case 3: bytes.replace(at, 8, 8, telling); break;
      case 4:
      case 5:
      case 6: bytes[at] = telling; break;
      default: bytes[at] ^= 1 << random() % 8;
    }
  }
  return bytes;
}

// Whatever survives must run; the rest must fail with one line.
class Damage : public testing::Test {
 protected:
  void survives(const std::filesystem::path& model_path, const std::string& file, std::string_view sound,
                size_t header_bytes) {
    int refused = 0;
    std::mt19937 random(1);
    for (int round = 0; round < mutation_rounds(); ++round) {
      folder.write(file, mutated(sound, header_bytes, random));
      try {
        const auto checkpoint = open_checkpoint(model_path, round % 2 == 0 ? "" : "Q4_0");
        checkpoint->describe();
        run_prompts(*load_model(*checkpoint, *backend), *backend, {{0, 1}}, 2);
      } catch (const Error& error) {
        ASSERT_THAT(error.what(), testing::Not(testing::HasSubstr("\n")));
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, mutation_rounds());
  }

  // A one-layer GPT-2 of width 32, in two files.
  std::string write_folder() {
    const std::pair<std::string, Shape> tensors[] = {
        {"wte.weight", {4, 32}},
        {"wpe.weight", {4, 32}},
        {"ln_f.weight", {32}},
        {"ln_f.bias", {32}},
        {"h.0.ln_1.weight", {32}},
        {"h.0.ln_1.bias", {32}},
        {"h.0.ln_2.weight", {32}},
        {"h.0.ln_2.bias", {32}},
        {"h.0.attn.c_attn.weight", {32, 96}},
        {"h.0.attn.c_attn.bias", {96}},
        {"h.0.attn.c_proj.weight", {32, 32}},
        {"h.0.attn.c_proj.bias", {32}},
        {"h.0.mlp.c_fc.weight", {32, 8}},
        {"h.0.mlp.c_fc.bias", {8}},
        {"h.0.mlp.c_proj.weight", {8, 32}},
        {"h.0.mlp.c_proj.bias", {32}},
    };
    std::string header = R"({"__metadata__":{"format":"pt"})";
    int64_t end = 0;
    for (const auto& [name, shape] : tensors) {
      const int64_t begin = std::exchange(end, end + 2 * StoredTensor{.shape = shape}.elements());
      header += fmt::format(R"(,"{}":{{"dtype":"F16","shape":{},"data_offsets":[{},{}]}})", name,
                            format_shape(shape), begin, end);
    }
    header += "}";
    const uint64_t length = header.size();
    std::string weights =
        std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(end, '\x2c');
    folder.write("config.json", kConfig);
    folder.write("model.safetensors", weights);
    return weights;
  }

  TemporaryFolder folder;
  std::unique_ptr<Backend> backend = make_reference_backend();

  static constexpr std::string_view kConfig =
      R"({"model_type":"gpt2","vocab_size":4,"n_positions":4,"n_embd":32,"n_layer":1,"n_head":2,"n_inner":8,)"
      R"("layer_norm_epsilon":1e-5,"eos_token_id":[2,3],"rope_scaling":{"type":"linear"},"a":[[{}],null]})";
};

TEST_F(Damage, ToAGgufHeader) {
  GgufWriter gguf = tiny_gguf(
      {.type = kQ8_0, .vocabulary = 4, .layers = 1, .width = 32, .hidden = 32, .head_width = 8, .window = 3});
  gguf.add("rope_freqs.weight", {4}, kF32, {1, 1, 2, 4});
  gguf.fields["general.alignment"] = int64_t{32};
  gguf.fields["general.sampling.top_k"] = int64_t{40};
  gguf.fields["llama.rope.scaling.type"] = std::string("yarn");
  gguf.fields["llama.rope.scaling.factor"] = 4.0;
  gguf.fields["tokenizer.ggml.tokens"] = std::vector<std::string>{"a", "b", "c", "d"};
  gguf.fields["tokenizer.ggml.scores"] = std::vector<double>{1, 2, 3, 4};
  const std::string bytes = gguf.bytes();
  survives(folder.path() / "tiny.gguf", "tiny.gguf", bytes, bytes.find("token_embd") + 50);
}

TEST_F(Damage, ToASafetensorsHeader) {
  const std::string weights = write_folder();
  survives(folder.path(), "model.safetensors", weights, weights.rfind('}'));
}

TEST_F(Damage, ToAConfig) {
  write_folder();
  survives(folder.path(), "config.json", kConfig, kConfig.size());
}

}  // namespace
}  // namespace turing
