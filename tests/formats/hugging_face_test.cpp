#include <gtest/gtest.h>

#include "formats/checkpoint.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace turing {
namespace {

constexpr char kWhole[] = R"({"w":{"dtype":"F32","shape":[16,16],"data_offsets":[0,1024]}})";

class HuggingFaceFolder : public testing::Test {
 protected:
  HuggingFaceFolder() {
    folder.write("config.json", R"({"model_type":"llama","eos_token_id":3})");
    write_weights(kWhole, 1024);
  }

  void write_weights(const std::string& header, size_t data_bytes,
                     const std::string& name = "model.safetensors") {
    const uint64_t length = header.size();
    folder.write(name, std::string(reinterpret_cast<const char*>(&length), 8) + header +
                           std::string(data_bytes, '\0'));
  }

  std::unique_ptr<Checkpoint> open() { return open_checkpoint(folder.path()); }
  std::unique_ptr<Checkpoint> open_with(const std::string& file, std::string_view text) {
    folder.write(file, text);
    return open();
  }

  TemporaryFolder folder;
};

TEST_F(HuggingFaceFolder, ChecksOffsetsAgainstTheShapeAndTheFile) {
  EXPECT_EQ(open()->describe(), "safetensors, F32 100%");
  write_weights(R"({"w":{"dtype":"F32","shape":[16,16],"data_offsets":[0,12]}})", 1024);
  EXPECT_FAILS(open(), "tensor w is given bytes 0 to 12, but F32 [16, 16] takes 1024");
  write_weights(kWhole, 924);
  EXPECT_FAILS(open(), "ends before tensor w");
  write_weights(R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[18446744073709551612,0]}})", 4);
  EXPECT_FAILS(open(), "ends before tensor w");
}

TEST_F(HuggingFaceFolder, RefusesDamagedHeaders) {
  write_weights(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                R"("b":{"dtype":"F32","shape":[2],"data_offsets":[4,12]}})",
                12);
  EXPECT_FAILS(open(), "tensors a and b overlap");
  write_weights(R"({"w":{"dtype":"F32","data_offsets":[0,4]}})", 4);
  EXPECT_FAILS(open(), "invalid entry for tensor w");
  write_weights(std::string(100'000, '[') + std::string(100'000, ']'), 0);
  EXPECT_FAILS(open(), "invalid header");
  EXPECT_FAILS(open_with("model.safetensors", "abc"), "truncated");
  EXPECT_FAILS(open_with("model.safetensors", "<!DOCTYPE html>"), "not a safetensors file");
  EXPECT_FAILS(open_with("model.safetensors", "version https://git-lfs.github.com/spec/v1"), "Git LFS");
}

TEST_F(HuggingFaceFolder, RefusesAnElementTypeByNameWhenItIsNeeded) {
  write_weights(R"({"w":{"dtype":"F8_E4M3","shape":[2,2],"data_offsets":[0,4]}})", 4);
  const auto checkpoint = open();
  EXPECT_FAILS(checkpoint->tensors().at("model.w").matrix(), "tensor w has element type F8_E4M3");
}

TEST_F(HuggingFaceFolder, HoldsShardsToTheirIndex) {
  const std::string index = "model.safetensors.index.json";
  rename(folder.path() / "model.safetensors", folder.path() / "one");
  EXPECT_FAILS(open(), "neither model.safetensors nor");
  EXPECT_EQ(open_with(index, "\xEF\xBB\xBF{\"weight_map\":{\"w\":\"one\"}}\r\n")->tensors().size(), 1);
  EXPECT_FAILS(open_with(index, R"({"weight_map":{"w":"one","v":"one"}})"), "one lacks tensor v");
  EXPECT_FAILS(open_with(index, R"({"weight_map":{"w":"one","v":"two"}})"), "two: No such file");
  EXPECT_FAILS(open_with(index, R"({"weight_map":{"w":"../one"}})"), "not a file name");
  EXPECT_FAILS(open_with(index, R"({"weight_map":[]})"), "no valid weight_map");
}

TEST_F(HuggingFaceFolder, JoinsTheEndTokensOfBothConfigs) {
  EXPECT_EQ(open()->generation_settings().end_tokens, std::vector<Token>{3});
  EXPECT_EQ(
      open_with("generation_config.json", R"({"eos_token_id":[3,11]})")->generation_settings().end_tokens,
      (std::vector<Token>{3, 11}));
  EXPECT_EQ(open_with("generation_config.json", R"({"eos_token_id":7})")->generation_settings().end_tokens,
            (std::vector<Token>{3, 7}));
}

TEST_F(HuggingFaceFolder, GivesItsSamplingSettings) {
  const auto read = [&](const char* text) {
    return open_with("generation_config.json", text)->generation_settings();
  };
  const GenerationSettings given =
      read(R"({"do_sample":true,"temperature":1,"top_p":0.5,"top_k":-1,"min_p":null})");
  EXPECT_EQ(given.temperature, 1.0F);
  EXPECT_EQ(given.top_p, 0.5F);
  EXPECT_EQ(given.top_k, 0);
  EXPECT_EQ(given.min_p, std::nullopt);
  EXPECT_EQ(read(R"({"do_sample":false,"temperature":0.7})").temperature, 0.0F);
  EXPECT_EQ(read("{}").temperature, std::nullopt);
  EXPECT_FAILS(read(R"({"top_p":"high"})"),
               "generation_config.json: top_p is \"high\", but must be a number");
}

TEST_F(HuggingFaceFolder, ReadsAConfigAsEditorsSaveIt) {
  EXPECT_EQ(open_with("config.json", "\xEF\xBB\xBF{\r\n\"model_type\": \"x\"\r\n}\r\n")
                ->settings()
                .text("model_type"),
            "x");
}

TEST_F(HuggingFaceFolder, RefusesConfigsByCause) {
  EXPECT_FAILS(open_with("config.json", "{\"model_type\":"), "config.json is not valid JSON");
  EXPECT_FAILS(open_with("config.json", "[]"), "not a JSON object");
  EXPECT_FAILS(open_with("config.json", "{}"), "model_type is missing");
  EXPECT_FAILS(
      open_with("config.json", R"({"model_type":"llama","quantization_config":{"quant_method":"hqq"}})"),
      "\"hqq\", which is not");
  EXPECT_FAILS(open_with("config.json", R"({"model_type":"llama","rope_scaling":"linear"})"),
               "rope_scaling is \"linear\"");
  std::string deep;
  for (int i = 0; i < 50'000; ++i) deep += "{\"a\":";
  EXPECT_FAILS(open_with("config.json", deep + "1" + std::string(50'000, '}')), "longer than");
  remove(folder.path() / "config.json");
  EXPECT_FAILS(open(), "has no config.json");
}

}  // namespace
}  // namespace turing
