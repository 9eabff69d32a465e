#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "compute/cpu/cpu_backend.hpp"
#include "formats/checkpoint.hpp"
#include "formats/random_blocks.hpp"
#include "models/logits.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

constexpr TinyModel kModel{.width = 256, .hidden = 256};

// The element type and the window.
class SameBits : public testing::TestWithParam<std::tuple<ElementInfo, int>> {
 protected:
  SameBits() {
    TinyModel model = kModel;
    model.window = std::get<1>(GetParam());
    const auto floats = open_checkpoint(folder_.write("tiny.gguf", tiny_gguf(model).bytes()));
    CheckpointContents contents{.settings = floats->settings(), .tensors = floats->tensors()};
    for (uint32_t seed = 0; auto& [name, tensor] : contents.tensors) {
      const Shape shape = tensor.shape();
      if (shape.size() != 2) continue;
      const MatrixSource matrix = random_matrix(std::get<0>(GetParam()).type, static_cast<int>(shape[0]),
                                                static_cast<int>(shape[1]), ++seed);
      tensor.stored.type = matrix.type;
      tensor.gather = [matrix] { return MatrixSource(matrix); };
    }
    checkpoint_ = std::make_unique<Checkpoint>(std::move(contents), nullptr);
  }

  std::vector<std::vector<float>> run(int threads, int chunk, const std::vector<Prompt>& prompts,
                                      int stride = 1) {
    const auto backend = make_cpu_backend(threads);
    return run_prompts(*load_model(*checkpoint_, *backend), *backend, prompts, chunk, stride);
  }

  // The first position whose logits differ in any bit, or -1. `actual` has only every `stride`th position.
  static int first_difference(const std::vector<float>& expected, const std::vector<float>& actual,
                              int stride = 1) {
    const int width = kModel.vocabulary;
    for (int position = stride - 1; position < std::ssize(expected) / width; position += stride) {
      const auto bits = [](float logit) { return std::bit_cast<uint32_t>(logit); };
      const std::span want(&expected[position * width], width),
          got(&actual.at(position / stride * width), width);
      if (!std::ranges::equal(want, got, {}, bits, bits)) return position;
    }
    return -1;
  }

 private:
  TemporaryFolder folder_;
  std::unique_ptr<Checkpoint> checkpoint_;
};

TEST_P(SameBits, WhateverTheThreadsChunksAndCompanions) {
  const Prompt prompt = random_prompt(650);
  const std::vector<float> expected = run(1, 650, {prompt})[0];
  ASSERT_EQ(expected.size(), prompt.size() * kModel.vocabulary);
  ASSERT_TRUE(std::ranges::all_of(expected, [](float logit) { return std::isfinite(logit); }));
  ASSERT_GT(std::ranges::max(expected) - std::ranges::min(expected), 5);

  for (const int threads : {2, 3, 7})
    EXPECT_EQ(first_difference(expected, run(threads, 650, {prompt})[0]), -1) << threads << " threads";
  for (const int chunk : {1, 2, 5, 32, 77, 512})
    EXPECT_EQ(first_difference(expected, run(2, chunk, {prompt})[0]), -1) << "chunks of " << chunk;
  for (const int chunk : {1, 45}) {
    const auto together = run(2, chunk, {random_prompt(100), prompt, random_prompt(7), random_prompt(670)});
    EXPECT_EQ(first_difference(expected, together[1]), -1) << "in company, in chunks of " << chunk;
  }
  EXPECT_EQ(first_difference(expected, run(2, 40, {prompt}, 130)[0], 130), -1) << "with most logits unwanted";
}

std::string case_name(const testing::TestParamInfo<SameBits::ParamType>& test) {
  return fmt::format("{}_window{}", std::get<0>(test.param).name, std::get<1>(test.param));
}

INSTANTIATE_TEST_SUITE_P(Types, SameBits,
                         testing::Combine(testing::ValuesIn(kElementTypes), testing::Values(0)), case_name);
// Attention does not see the weights' type.
INSTANTIATE_TEST_SUITE_P(Windows, SameBits,
                         testing::Combine(testing::Values(turing::info(ElementType::kF32),
                                                          turing::info(ElementType::kQ4_K)),
                                          testing::Values(75)),
                         case_name);

}  // namespace
}  // namespace turing
