// Built twice: against the emulator, and against CUDA itself for a machine with a GPU.
#include "stem/cuda/embed.hpp"

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include "../random_case.hpp"

namespace turing::stem {
namespace {

using Tokens = std::vector<float>;

Tokens on_cpu(const Case& each) {
  const Stem& stem = each.stem;
  Tokens tokens(each.images.count * stem.patches_along(each.images.height) *
                stem.patches_along(each.images.width) * stem.width);
  embed(tokens.data(), each.images, stem, *runnable_kernels()[0], {1, &in_turn});
  return tokens;
}

// Token by token, since their sizes may differ greatly.
void expect_near(const Tokens& found, const Tokens& expected, int width) {
  for (size_t first = 0; first < expected.size(); first += width) {
    float peak = 0;
    for (int i = 0; i < width; ++i) peak = std::max(peak, std::abs(expected[first + i]));
    for (size_t i = first; i < first + width; ++i) ASSERT_NEAR(found[i], expected[i], 1e-5 * peak) << i;
  }
}

// The parameter says whether the weights are bytes.
class GpuStem : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking) != cudaSuccess)
      GTEST_SKIP() << "no NVIDIA GPU";
    gpu_ = open_gpu(0);
  }

  void TearDown() override {
    for (void* array : arrays_) cudaFree(array);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  // Each array is an allocation of its own size, so that a step past its end shows.
  template <class Value>
  Value* upload(const std::vector<Value>& values, int skew = 0) {
    if (values.empty()) return nullptr;
    EXPECT_EQ(cudaMalloc(&arrays_.emplace_back(), (values.size() + skew) * sizeof(Value)), cudaSuccess);
    Value* array = static_cast<Value*>(arrays_.back()) + skew;
    cudaMemcpyAsync(array, values.data(), values.size() * sizeof(Value), cudaMemcpyHostToDevice, stream_);
    return array;
  }

  Layer upload(const Case::Storage& layer) {
    return GetParam() ? Layer{upload(layer.groups), upload(layer.scales)} : Layer{upload(layer.values)};
  }

  // Checks the tokens against the CPU's. `skew` moves the pixels and tokens off their alignment.
  Tokens check(const Case& each, const Gpu& gpu, int skew = 0) {
    Stem stem = each.stem;
    stem.colour = upload(each.colour);
    if (each.bytes) stem.gain = upload(each.gain);
    stem.depthwise = upload(each.layers[0]);
    stem.pointwise = upload(each.layers[1]);
    stem.bias = upload(each.bias);
    stem.norm_weight = upload(each.norm_weight);
    stem.norm_bias = upload(each.norm_bias);
    Images images = each.images;
    images.pixels = upload(each.pixels, skew);

    const Tokens expected = on_cpu(each);
    Tokens found(expected.size(), NAN);
    float* tokens = upload(found, skew);
    const auto allocate = [&](size_t bytes) -> void* { return upload(std::vector<int8_t>(bytes, -1)); };
    embed_on_gpu(tokens, images, stem, gpu, {stream_, allocate});
    cudaMemcpyAsync(found.data(), tokens, found.size() * sizeof(float), cudaMemcpyDeviceToHost, stream_);
    EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
    expect_near(found, expected, stem.width);
    return found;
  }

  // With few multiprocessors, strips are long.
  Gpu with(int multiprocessors, size_t shared_bytes = SIZE_MAX) const {
    return {multiprocessors, std::min(shared_bytes, gpu_.shared_bytes), gpu_.overlaps_kernels};
  }

  cudaStream_t stream_ = nullptr;
  Gpu gpu_{};
  std::vector<void*> arrays_;
};

TEST_P(GpuStem, EqualsTheCpuOnRandomShapes) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    check(Case(seed, GetParam()), with(1 + seed % 4));
  }
}

TEST_P(GpuStem, EqualsTheCpuOnTheDefaultShape) {
  check(Case({.stride = 16, .kernel = 16, .ranks = {128, 32, 32}, .width = 768}, {nullptr, 2, 35, 112},
             GetParam()),
        with(1));
}

TEST_P(GpuStem, TakesWideLayersInPasses) {
  Case each({.stride = 3, .kernel = 3, .ranks = {150, 17, 40}, .width = 1601}, {nullptr, 1, 15, 18},
            GetParam());
  for (int i = 0; i < 800; ++i) each.bias[i] += 3e6F;  // the passes' means differ
  check(each, with(1));
}

TEST_P(GpuStem, GivesTheSameBitsOnEveryPath) {
  const Case each({.stride = 4, .kernel = 12, .padding = 4, .ranks = {70, 3, 20}, .width = 44},
                  {nullptr, 4, 17, 20}, GetParam());
  const Tokens expected = check(each, gpu_);
  EXPECT_TRUE(check(each, with(1)) == expected) << "long strips";
  EXPECT_TRUE(check(each, with(2, 0)) == expected) << "features outside shared memory";
  EXPECT_TRUE(check(each, gpu_, 1) == expected) << "unaligned arrays";
}

// Small whole numbers would fit the high half of a float, and need no scale.
TEST_P(GpuStem, KeepsThePrecisionAndRangeOfFloats) {
  Case each({.stride = 12, .kernel = 12, .ranks = {20, 5, 5}, .width = 40}, {nullptr, 3, 12, 36}, GetParam());
  const auto blur = [&](std::vector<float>& values, float factor) {
    for (float& value : values) value *= factor * std::uniform_real_distribution(0.5F, 1.0F)(each.random);
  };
  blur(each.layers[0].values, 1e-9F);
  blur(each.layers[1].values, 1e7F);
  std::ranges::fill(each.bias, 0);
  each.norm_weight = each.norm_bias = {};
  each.stem.norm_weight = each.stem.norm_bias = nullptr;
  // By powers of two, so that bytes round alike whether or not the CPU fuses its multiplications.
  for (size_t i = 0; i < each.pixels.size(); ++i)
    each.pixels[i] *= std::array{0x1p-60F, 0.25F, 0x1p60F}[i % 36 / 12];
  if (GetParam()) {
    each.pixels[13] = NAN;
  } else {
    blur(each.pixels, 1);
  }
  check(each, gpu_);
}

INSTANTIATE_TEST_SUITE_P(, GpuStem, testing::Bool(),
                         [](const auto& info) { return info.param ? "bytes" : "floats"; });

}  // namespace
}  // namespace turing::stem
