// Matrices that stay in the host's memory: the CPU multiplies few rows, and more bring them to the device.
#include "compute/cpu/host_products.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/cuda/matrix_loader.hpp"
#include "compute/cuda/matrix_ring.hpp"
#include "compute/cuda/self_check.hpp"
#include "compute/operation_suite.hpp"
#include "compute/reference/reference_backend.hpp"
#include "compute/rig.hpp"
#include "formats/checkpoint.hpp"
#include "formats/packing.hpp"
#include "models/host_share.hpp"
#include "models/logits.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_compressing_model.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using enum ElementType;
using Floats = std::vector<float>;
using emulator::Late;

// Of inputs that are rounded to 8 bits.
constexpr float kBytes = 0.04F;

BackendCase emulated_with_host(const char* name, int capability, Late late, size_t pinnable_bytes) {
  return {name, [=] {
            emulator::capability = capability;
            emulator::late = late;
            emulator::pinnable_bytes = pinnable_bytes;
            return cuda::make_gpu_backend({.make_products = [] { return make_host_products(2); }});
          }};
}

class HostMatrices : public Operations {
 protected:
  void TearDown() override {
    emulator::late = Late::kUrgentStreams;
    emulator::pinnable_bytes = SIZE_MAX;
  }
};

INSTANTIATE_TEST_SUITE_P(
    Cuda, HostMatrices,
    testing::Values(emulated_with_host("late_fetches", 75, Late::kUrgentStreams, SIZE_MAX),
                    emulated_with_host("early_fetches_half_pinned", 90, Late::kOtherStreams, 20'000),
                    BackendCase{"gpu", gpu_or_null}),
    testing::PrintToStringParamName());

// A layer's three kinds of product, in steps of those many rows. Five matrices share an input, of which the
// device holds the second.
Floats run_products(Rig& rig, const std::vector<int>& steps) {
  constexpr int kWidth = 256, kHidden = 96;
  const int most = std::ranges::max(steps);
  std::vector<std::unique_ptr<Matrix>> matrices;
  const auto hosted = [&](ElementType type, int rows, int columns, bool biased) {
    const int seed = static_cast<int>(matrices.size());
    matrices.push_back(rig->load_on_host(random_matrix(type, rows, columns, seed)));
    return Linear{matrices.back().get(), biased ? rig.random_rows(1, rows, seed).data : nullptr};
  };
  const Linear five[] = {hosted(kQ4_K, 70, kWidth, true), rig.random_linear(kQ8_0, 9, kWidth, 1),
                         hosted(kF32, 9, kWidth, false), hosted(kQ6_K, 32, kWidth, true),
                         hosted(kQ4_0, 33, kWidth, false)};
  const Linear gate = hosted(kQ4_0, kHidden, kWidth, true), up = hosted(kQ4_0, kHidden, kWidth, false),
               down = hosted(kQ8_0, 40, kHidden, true);
  const Norm norm = rig.random_norm(kWidth, 2, true);
  const auto array = [&](int width, int seed) { return rig.random_rows(most, width, seed).data; };
  float *x = array(kWidth, 3), *spare = array(kWidth, 4), *hidden = array(kHidden, 5),
        *ups = array(kHidden, 6);
  std::vector<Rows> outputs;
  for (const Linear& linear : five)
    outputs.push_back({array(linear.matrix->rows, 7), 0, linear.matrix->rows});
  outputs.push_back({array(40, 8), 0, 40});

  Floats all;
  for (const int rows : steps) {
    for (Rows& output : outputs) output.count = rows;
    rig.step({{0, 0, rows}}, [&](const Batch&) {
      const NormedRows input{{x, rows, kWidth}, norm, {spare, rows, kWidth}};
      std::vector<Projection> projections;
      for (const Linear& linear : five) projections.push_back({linear, outputs[projections.size()]});
      rig->project(input, projections);
      rig->project_gated({{hidden, rows, kHidden}, input, gate, up, Activation::kSilu, {ups, rows, kHidden}});
      rig->multiply(outputs.back(), {hidden, rows, kHidden}, down, Write::kAdd);
    });
    for (const Rows& output : outputs) std::ranges::copy(rig.read(output), std::back_inserter(all));
  }
  return all;
}

// The third step of a shape would be a replay.
TEST_P(HostMatrices, TheCpuMultipliesFewRows) {
  expect_as_reference(4 * kBytes, [](Rig& rig) { return run_products(rig, {1, 1, 1, cuda::kNarrowTokens}); });
}

// Too closely for the CPU to have had a part.
TEST_P(HostMatrices, TheDeviceMultipliesMore) {
  expect_as_reference(0.01F, [](Rig& rig) { return run_products(rig, {cuda::kNarrowTokens + 1, 40}); });
}

TEST_P(HostMatrices, RefusesWeightsThatTilesCannotHold) {
  const auto backend = GetParam().make();
  const float large = 1e5F;
  const auto read = [&](int, int, std::byte* out) { std::memcpy(out, &large, sizeof large); };
  const auto matrix = backend->load_on_host({kF32, 1, 1, read});
  EXPECT_FAILS(backend->reserve(Rig::kLimits), "weights beyond 65504");
}

class SplitModels : public HostMatrices {
 protected:
  void open(const GgufWriter& file) {
    checkpoint_ = open_checkpoint(folder_.write("tiny.gguf", file.bytes()));
  }

  std::vector<Floats> logits(Backend& backend, int layers, const std::vector<Prompt>& prompts, int chunk) {
    const ModelInfo info = describe_model(*checkpoint_);
    const HostShare share = layers > 0 ? MovableMatrices(info).share(layers) : HostShare();
    return run_prompts(*load_split_model(*checkpoint_, backend, share), backend, prompts, chunk);
  }

  void expect_as_whole(int layers, int tokens, int chunk) {
    Prompt prompt(tokens);
    for (int i = 0; i < tokens; ++i) prompt[i] = 7 * i % 50;
    const Floats expected = logits(*make_reference_backend(), 0, {prompt}, chunk)[0];
    EXPECT_THAT(logits(*GetParam().make(), layers, {prompt}, chunk)[0],
                testing::Pointwise(testing::FloatNear(kBytes * std::ranges::max(expected)), expected));
  }

  TemporaryFolder folder_;
  std::unique_ptr<Checkpoint> checkpoint_;
};

INSTANTIATE_TEST_SUITE_P(Cuda, SplitModels,
                         testing::Values(emulated_with_host("emulated", 75, Late::kUrgentStreams, SIZE_MAX),
                                         BackendCase{"gpu", gpu_or_null}),
                         testing::PrintToStringParamName());

TEST_P(SplitModels, APromptAndThenFewRowsAreRight) {
  open(tiny_gguf({.type = kQ8_0, .vocabulary = 64, .layers = 3, .head_width = 16}));
  expect_as_whole(2, 36, 34);
}

TEST_P(SplitModels, ARowHasTheSameBitsAmongAnyFewOthers) {
  open(tiny_gguf({.type = kQ4_0, .vocabulary = 64, .head_width = 16}));
  const Prompt own{3, 1, 4, 1};
  EXPECT_EQ(logits(*GetParam().make(), 1, {own}, 1)[0],
            logits(*GetParam().make(), 1, {{9, 2, 6}, own}, 4)[1]);
}

TEST_P(SplitModels, RoutersAndGroupedMatricesStayOnTheDevice) {
  open(tiny_compressing_gguf());
  expect_as_whole(2, 2, 2);
}

// Late copies show a matrix that is used too soon, and early ones a matrix that is overwritten too soon.
TEST(MatrixRing, BringsAnyMatrixInAnyOrder) {
  for (const Late late : {Late::kUrgentStreams, Late::kOtherStreams}) {
    const cuda::Device device;
    cuda::MatrixLoader loader(device);
    std::vector<std::unique_ptr<cuda::TiledMatrix>> resident;
    std::vector<Floats> panels;
    std::vector<cuda::MatrixRing::Stored> stored;
    for (const int rows : {96, 32, 50, 96, 9, 64, 70}) {
      const MatrixSource source = random_matrix(kQ8_0, rows, 128, stored.size());
      resident.push_back(loader.load(source));
      auto* packed =
          reinterpret_cast<std::byte*>(panels.emplace_back(packed_bytes(kQ8_0, rows, 128) / 4).data());
      pack_panels(source, 0, divide_up(rows, kPanelRows), packed);
      stored.push_back({kQ8_0, rows, 128, packed});
    }
    loader.finish();
    const std::vector<int> order{0, 1, 2, 3, 4, 5, 6, 0, 2, 5, 5, 1, 6, 3, 0, 2, 5, 1, 6, 3};
    std::vector<cuda::DeviceMemory> seen;
    seen.reserve(order.size());
    for (const int matrix : order)
      seen.push_back(device.allocate(cuda::matrix_footprint(kQ8_0, stored[matrix].rows, 128)));

    emulator::late = late;
    cuda::MatrixRing ring(device, stored, 2 * panel_bytes(kQ8_0, 128));
    for (size_t i = 0; i < order.size(); ++i) {
      const std::span copy = seen[i].as<char>();
      cudaMemcpyAsync(copy.data(), ring.bring(order[i]).data, copy.size(), cudaMemcpyDeviceToDevice,
                      device.stream);
    }
    device.wait();
    emulator::late = Late::kUrgentStreams;
    for (size_t i = 0; i < order.size(); ++i) {
      const std::span copy = seen[i].as<char>();
      EXPECT_EQ(std::memcmp(copy.data(), resident[order[i]]->tiles.data, copy.size()), 0) << i;
    }
  }
}

TEST(SelfCheck, CatchesAWrongProductOfTheHostsMatrices) {
  emulator::faulty_lane = 5;
  EXPECT_FAILS(cuda::self_check_host_matrices(
                   *cuda::make_gpu_backend({.make_products = [] { return make_host_products(1); }})),
               "a layer of the host's");
  emulator::faulty_lane = -1;
}

}  // namespace
}  // namespace turing
