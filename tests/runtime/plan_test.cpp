#include <gtest/gtest.h>

#include "runtime/runtime.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

TEST(Plan, CountsWeightsAsAGpuHoldsThem) {
  const TemporaryFolder folder;
  const auto path =
      folder.write("tiny.gguf", tiny_gguf({.vocabulary = 256, .width = 256, .hidden = 256}).bytes());
  const auto extra_share = [&](std::string_view quant) {
    const ModelInfo info = describe_model(*open_checkpoint(path, quant));
    const int64_t extra =
        least_bytes(info, {.device = Device::kCuda}) - least_bytes(info, {.device = Device::kCpu});
    return static_cast<double>(extra) / static_cast<double>(info.weight_bytes);
  };
  EXPECT_EQ(extra_share("Q8_0"), 0);
  EXPECT_GT(extra_share("Q3_K_S"), 0.15);
  EXPECT_GT(extra_share("Q2_K"), 0.35);
}

}  // namespace
}  // namespace turing
