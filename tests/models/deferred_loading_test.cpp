#include <gtest/gtest.h>

#include "compute/cpu/cpu_backend.hpp"
#include "formats/checkpoint.hpp"
#include "models/logits.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

class DeferredLoading : public testing::Test {
 protected:
  DeferredLoading() { backend->defer_loading(); }

  std::vector<float> run(Model& model, Backend& on) { return run_prompts(model, on, {{5, 6, 7}}, 2)[0]; }

  TemporaryFolder folder;
  std::filesystem::path path = folder.write("tiny.gguf", tiny_gguf({ElementType::kQ4_0}).bytes());
  std::unique_ptr<Backend> backend = make_cpu_backend(2);
};

TEST_F(DeferredLoading, GivesTheSameBits) {
  const auto eager = make_cpu_backend(1);
  const auto expected = run(*load_model(*open_checkpoint(path), *eager), *eager);
  EXPECT_EQ(run(*load_model(*open_checkpoint(path), *backend), *backend), expected);
}

TEST_F(DeferredLoading, ReportsAReadErrorFromTheStep) {
  const auto model = load_model(*open_checkpoint(path), *backend);
  std::filesystem::resize_file(path, 1000);
  EXPECT_FAILS(run(*model, *backend), "tiny.gguf is truncated");
}

TEST_F(DeferredLoading, ReadsEachMatrixOnce) {
  const auto model = load_model(*open_checkpoint(path), *backend);
  const auto first = run(*model, *backend);
  std::filesystem::resize_file(path, 0);
  EXPECT_EQ(run(*model, *backend), first);
}

}  // namespace
}  // namespace turing
