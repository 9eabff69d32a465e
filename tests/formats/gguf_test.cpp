#include "formats/gguf.hpp"

#include <gtest/gtest.h>

#include "formats/checkpoint.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using enum ElementType;

class GgufFile : public testing::Test {
 protected:
  GgufFile() { gguf.add("only", {2, 32}, kF32, std::vector<float>(64, 1.5F)); }

  Gguf read(const std::string& bytes) { return read_gguf(folder.write("file.gguf", bytes)); }

  std::filesystem::path write_part(int number, const std::string& tensor, int64_t total_tensors = 2) {
    GgufWriter part;
    part.fields = {{"split.no", int64_t{number - 1}},
                   {"split.count", int64_t{2}},
                   {"split.tensors.count", total_tensors}};
    part.add(tensor, {1}, kF32, {static_cast<float>(number)});
    return folder.write(fmt::format("m-0000{}-of-00002.gguf", number), part.bytes());
  }

  TemporaryFolder folder;
  GgufWriter gguf;
};

TEST_F(GgufFile, ReadsFieldsAndTensorsOfBothVersions) {
  gguf.alignment = 4096;
  gguf.fields = {{"general.alignment", int64_t{4096}},
                 {"flag", true},
                 {"negative", int64_t{-3}},
                 {"long", std::string(200'000, 'x')},
                 {"numbers", std::vector<double>{0.5, -2}},
                 {"texts", std::vector<std::string>(50'000, std::string("a\0b", 3))}};
  for (const uint32_t version : {2, 3}) {
    gguf.version = version;
    const Gguf found = read(gguf.bytes());
    EXPECT_EQ(found.version, version);
    EXPECT_TRUE(std::ranges::equal(found.metadata.entries, gguf.fields));
    EXPECT_EQ(found.tensors.at("only").shape, (Shape{2, 32}));
    EXPECT_EQ(Tensor{found.tensors.at("only")}.floats(), std::vector<float>(64, 1.5F));
  }
}

TEST_F(GgufFile, RefusesOtherFilesAndVersions) {
  EXPECT_FAILS(read(""), "not a GGUF file");
  EXPECT_FAILS(read("version https://git-lfs.github.com/spec/v1"), "Git LFS");
  EXPECT_FAILS(read("<!DOCTYPE html>"), "not a GGUF file");
  gguf.version = 1;
  EXPECT_FAILS(read(gguf.bytes()), "version 1");
  gguf.version = 3 << 24;
  EXPECT_FAILS(read(gguf.bytes()), "big-endian");
}

TEST_F(GgufFile, RefusesImpossibleShapes) {
  for (const Shape& shape : {Shape{0, 32}, Shape{32, 0}, Shape{-1, 32}, Shape{1L << 32, 1L << 32}}) {
    gguf.tensors["only"].shape = shape;
    EXPECT_FAILS(read(gguf.bytes()), "tensor only has the impossible shape");
  }
  gguf.tensors["only"] = {{32, 2}, 8, std::string(68, '\0')};
  EXPECT_FAILS(read(gguf.bytes()), "not whole Q8_0 blocks");
}

TEST_F(GgufFile, RefusesOverlappingTensors) {
  gguf.tensors["long"] = {{16}, 0, std::string(32, '\0')};
  EXPECT_FAILS(read(gguf.bytes()), "tensors long and only overlap");
}

TEST_F(GgufFile, RefusesBadAlignments) {
  for (const Metadata::Value& alignment :
       std::vector<Metadata::Value>{int64_t{0}, int64_t{24}, std::string("32")}) {
    gguf.fields["general.alignment"] = alignment;
    EXPECT_FAILS(read(gguf.bytes()), "general.alignment");
  }
}

TEST_F(GgufFile, RefusesAFileCutAnywhere) {
  gguf.fields["texts"] = std::vector<std::string>{"one", "two"};
  const std::string bytes = gguf.bytes();
  for (size_t size = 4; size < bytes.size(); ++size) EXPECT_FAILS(read(bytes.substr(0, size)), "truncated");
  EXPECT_FAILS(read(bytes.substr(0, bytes.size() - 100)), "tensor only");
}

TEST_F(GgufFile, RefusesHugeCountsWithoutAllocating) {
  gguf.fields["list"] = std::vector<std::string>{"item"};
  const std::string bytes = gguf.bytes(), huge(8, '\x7f');
  const auto with_huge_count = [&](size_t at) { return std::string(bytes).replace(at, 8, huge); };
  EXPECT_FAILS(read(with_huge_count(8)), "tensors");
  EXPECT_FAILS(read(with_huge_count(16)), "fields");
  EXPECT_FAILS(read(with_huge_count(bytes.find("item") - 16)), "array items, in field list");
  EXPECT_FAILS(read(with_huge_count(bytes.find("item") - 8)), "truncated, in field list");
}

TEST_F(GgufFile, JoinsTheSplitPartsThatBelongTogether) {
  const auto first = write_part(1, "a");
  EXPECT_FAILS(read_gguf(first), "m-00002-of-00002.gguf");
  const auto second = write_part(2, "b");
  EXPECT_EQ(Tensor{read_gguf(first).tensors.at("b")}.floats(), std::vector<float>{2});
  EXPECT_FAILS(read_gguf(second), "name the first");
  EXPECT_FAILS(read_gguf(write_part(1, "b")), "tensor b is stored twice");
  EXPECT_FAILS(read_gguf(write_part(1, "a", 3)), "split.tensors.count is 3");
  copy_file(first, second, std::filesystem::copy_options::overwrite_existing);
  EXPECT_FAILS(read_gguf(first), "is not part 2");
}

TEST_F(GgufFile, GivesItsSamplingSettingsAndEveryEndToken) {
  gguf = tiny_gguf({.type = kQ8_0});
  gguf.fields["general.sampling.temp"] = 0.5;
  gguf.fields["general.sampling.top_k"] = int64_t{20};
  gguf.fields["general.sampling.min_p"] = 0.125;
  gguf.fields["general.sampling.penalty_repeat"] = 1.25;
  gguf.fields["tokenizer.ggml.eos_token_id"] = int64_t{9};
  gguf.fields["tokenizer.ggml.eot_token_id"] = int64_t{4};
  gguf.fields["tokenizer.ggml.eom_token_id"] = int64_t{9};
  const auto checkpoint = open_checkpoint(folder.write("tiny.gguf", gguf.bytes()), "q4_0");
  const GenerationSettings generation = checkpoint->generation_settings();
  EXPECT_EQ(generation.temperature, 0.5F);
  EXPECT_EQ(generation.top_k, 20);
  EXPECT_EQ(generation.top_p, std::nullopt);
  EXPECT_EQ(generation.min_p, 0.125F);
  EXPECT_EQ(generation.repetition_penalty, 1.25F);
  EXPECT_EQ(generation.end_tokens, (std::vector<Token>{4, 9}));
  EXPECT_EQ(checkpoint->gguf_metadata()->get<int64_t>("llama.block_count"), 2);
  EXPECT_EQ(checkpoint->describe(), "GGUF v3, Q8_0 100%, loaded as Q4_0");
}

}  // namespace
}  // namespace turing
