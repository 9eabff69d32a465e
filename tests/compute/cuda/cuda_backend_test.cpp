#include "compute/cuda/cuda_backend.hpp"

#include <cmath>
#include <numeric>
#include <set>

#include "compute/cuda/footprint.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/cuda/kernels/kernels.hpp"
#include "compute/cuda/lookahead.hpp"
#include "compute/cuda/self_check.hpp"
#include "compute/operation_suite.hpp"
#include "compute/rig.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using Floats = std::vector<float>;

constexpr float kHalves = 4e-3F;

BackendCase emulated(int capability) {
  const auto make = [=] {
    emulator::capability = capability;
    return cuda::make_gpu_backend();
  };
  return {fmt::format("emulated_sm{}", capability), make, kHalves, kHalves, cuda::kNarrowTokens};
}

BackendCase gpu() { return {"gpu", gpu_or_null, kHalves, kHalves, cuda::kNarrowTokens}; }

INSTANTIATE_TEST_SUITE_P(Cuda, Operations, testing::Values(emulated(75), gpu()),
                         testing::PrintToStringParamName());

TEST(Footprint, IsThatOfTheTiles) {
  for (const ElementInfo& type : kElementTypes) {
    EXPECT_EQ(cuda::matrix_footprint(type.type, cuda::kPanelRows + 1, 2 * cuda::kChunkColumns + 1),
              cuda::tile_bytes(type.type) * 3 * 2 * cuda::kPanelRows / cuda::kTileRows)
        << type.name;
  }
}

// What the shared suite's shapes do not reach.
class Kernels : public Operations {};
INSTANTIATE_TEST_SUITE_P(Cuda, Kernels, testing::Values(emulated(75), emulated(90), gpu()),
                         testing::PrintToStringParamName());

// Warps go round their ring more than once, and unevenly; blocks of tokens are whole and ragged.
TEST_P(Kernels, MultiplyLongRowsAndManyTokens) {
  for (const ElementType type : {ElementType::kF16, ElementType::kQ4_K}) {
    for (const auto& [tokens, rows, columns] :
         {std::array{3, 40, 9472}, {27, 300, 1280}, {150, 1100, 256}, {35, 20, 768}}) {
      SCOPED_TRACE(fmt::format("{}, {} tokens", info(type).name, tokens));
      expect_as_reference(kHalves, [&, tokens = tokens, rows = rows, columns = columns](Rig& rig) {
        const Linear linear = rig.random_linear(type, rows, columns, 1, true);
        const Rows input = rig.random_rows(tokens, columns, 2), output = rig.random_rows(tokens, rows, 3);
        rig.step({{0, 0, tokens}}, [&](const Batch&) { rig->multiply(output, input, linear, Write::kAdd); });
        return rig.read(output);
      });
    }
  }
}

TEST_P(Kernels, MultiplyInputsOutsideTheRangeOfHalves) {
  for (const float magnitude : {1e-12F, 1e7F, 1e30F}) {
    for (const bool normed : {false, true}) {
      expect_as_reference(kHalves, [&](Rig& rig) {
        const Projection one[] = {
            {rig.random_linear(ElementType::kF16, 40, 70, 1), rig.random_rows(3, 40, 2)}};
        const NormedRows input{rig.random_rows(3, 70, 3, normed ? 1 : magnitude),
                               {rig.random_rows(1, 70, 4, magnitude).data},
                               rig.random_rows(3, 70, 5)};
        rig.step({{0, 0, 3}}, [&](const Batch&) {
          normed ? rig->project(input, one)
                 : rig->multiply(one[0].output, input.rows, one[0].linear, Write::kReplace);
        });
        return rig.read(one[0].output);
      });
    }
  }
}

TEST_P(Kernels, ProjectMatricesOfOneTypeTogether) {
  for (const int tokens : {2, 40}) {
    expect_as_reference(kHalves, [&](Rig& rig) {
      const NormedRows input{rig.random_rows(tokens, 96, 1), rig.random_norm(96, 2, true),
                             rig.random_rows(tokens, 96, 3)};
      const Rows all = rig.random_rows(tokens, 200, 4);
      std::vector<Projection> projections;
      float* next = all.data;
      for (const int rows : {70, 9, 32, 89}) {
        projections.push_back(
            {rig.random_linear(ElementType::kQ5_0, rows, 96, rows, true), {next, tokens, rows}});
        next += tokens * rows;
      }
      rig.step({{0, 0, tokens}}, [&](const Batch&) { rig->project(input, projections); });
      return rig.read(all);
    });
  }
}

// A layer's attention and the product after it, over steps that repeat their shape and so are replayed.
Floats attend_and_multiply(Rig& rig, int heads, int width, bool changed_between) {
  const Linear table = rig.random_linear(ElementType::kF16, 50, heads * width, 1);
  const Linear linear = rig.random_linear(ElementType::kQ8_0, 32, heads * width, 2);
  const Rows keys = rig.random_rows(130, width, 3), values = rig.random_rows(130, width, 4);
  float* queries = rig.random_rows(130, heads * width, 5).data;
  float* attended = rig.random_rows(130, heads * width, 6).data;
  const Rows output = rig.random_rows(130, 32, 7, 0.01F);
  KvPages& cache = rig.pages(1, width);
  const auto forward = [&](const Batch& batch) {
    const Rows query_rows{queries, batch.rows(), heads * width},
        attended_rows{attended, batch.rows(), heads * width};
    rig->store(cache, {keys.data, batch.rows(), width}, {values.data, batch.rows(), width}, batch);
    if (batch.rows() > 100) return;
    rig->embed(query_rows, *table.matrix, batch.tokens, Write::kReplace);
    rig->attend({attended_rows, query_rows, cache, 8}, batch);
    if (changed_between) rig->activate(attended_rows, Activation::kSilu, nullptr);
    rig->multiply({output.data, batch.rows(), 32}, attended_rows, linear, Write::kAdd);
  };
  rig.step({{0, 0, 123}}, forward);
  rig.step({{0, 123, 1}, {1, 0, 34}}, forward);
  for (int i = 0; i < 7; ++i) rig.step({{0, 124 + i, 1}, {1, 34 + i, 1}}, forward);
  return rig.read({output.data, 35, 32});
}

TEST_P(Kernels, AttendAtEveryHeadWidth) {
  for (const int width : cuda::kHeadWidths) {
    SCOPED_TRACE(width);
    expect_as_reference(
        2 * kHalves, [&](Rig& rig) { return attend_and_multiply(rig, width == 64 ? 10 : 2, width, false); });
  }
}

TEST_P(Kernels, AttendPadsOtherHeadWidths) {
  expect_as_reference(2 * kHalves, [](Rig& rig) { return attend_and_multiply(rig, 16, 72, false); });
  expect_as_reference(2 * kHalves, [](Rig& rig) { return attend_and_multiply(rig, 2, 144, false); });
}

TEST_P(Kernels, MultiplySeesAChangeAfterAttention) {
  expect_as_reference(2 * kHalves, [](Rig& rig) { return attend_and_multiply(rig, 2, 64, true); });
}

// Far enough for a split to take a second span, and for the window to leave whole splits empty.
TEST_P(Kernels, AttendOverALongContext) {
  constexpr int kContext = cuda::kMaxSplits * cuda::kSpanTokens + 300, kPages = kContext / kPageTokens + 1;
  for (const int window : {0, 700}) {
    expect_as_reference(kHalves, [&](Rig& rig) {
      const auto cache = rig->allocate_pages({1, 16, kPages});
      const Rows keys = rig.random_rows(kContext, 16, 1), values = rig.random_rows(kContext, 16, 2);
      const Rows queries = rig.random_rows(1, 32, 3), output = rig.random_rows(1, 32, 4);
      rig->reserve({kContext, 1, 0, kContext});
      std::vector<int32_t> counting(kContext);
      std::iota(counting.begin(), counting.end(), 0);
      const auto pages = std::span(counting).first(kPages), last = std::span(counting).last(1);
      const SequenceRows all[] = {{0, kContext, 0}}, one[] = {{0, 1, 0}};
      rig->step({counting, counting, counting, all, pages, {}},
                [&](const Batch& batch) { rig->store(*cache, keys, values, batch); });
      rig->step({last, last, last, one, pages, {}}, [&](const Batch& batch) {
        rig->attend({output, queries, *cache, 2, window}, batch);
      });
      return rig.read(output);
    });
  }
}

// Both tables grow by a page between steps of one shape.
TEST_P(Kernels, ReplayFindsTheWindowedPages) {
  expect_as_reference(kHalves, [](Rig& rig) {
    const auto cache = rig->allocate_pages({1, 16, 2});
    const Rows keys = rig.random_rows(1, 16, 1), values = rig.random_rows(1, 16, 2),
               table = rig.random_rows(40, 16, 3);
    const Rows output = rig.random_rows(1, 16, 4);
    rig->reserve({1, 1, 0, 40});
    const SequenceRows one[] = {{0, 1, 0}};
    for (int position = 0; position < 40; ++position) {
      const std::vector<int32_t> at{position}, slot{position ^ kPageTokens},
          pages(position / kPageTokens + 1), window_pages{1, 0};
      rig->step({at, at, at, one, pages, {}, {}, slot, std::span(window_pages).first(pages.size())},
                [&](Batch batch) {
                  batch.slots = batch.window_slots;
                  batch.pages = batch.window_pages;
                  rig->gather(values, table, batch.tokens);
                  rig->store(*cache, keys, values, batch);
                  rig->attend({output, keys, *cache, 1, 20}, batch);
                });
    }
    return rig.read(output);
  });
}

TEST_P(Kernels, ChecksumsTellPagesApartByOneNumberOrTheirOrder) {
  Rig rig(GetParam().make());
  constexpr int kWidth = 2 * 128;
  const auto cache = rig->allocate_pages({2, 128, 5});
  const Rows first = rig.random_rows(1, kWidth, 1), second = rig.random_rows(1, kWidth, 2);
  const auto store = [&](int32_t slot, Rows keys, Rows values) {
    const SequenceRows one[] = {{0, 1, 0}};
    const std::span own(&slot, 1);
    Batch batch{own, own, own, one, own, {}};
    batch.is_routine = false;
    rig->step(batch, [&](const Batch& staged) { rig->store(*cache, keys, values, staged); });
  };
  rig->reserve({1, 1, 0, 1});
  store(kPageTokens - 1, first, second);
  store(2 * kPageTokens - 1, second, first);
  rig->copy_page(*cache, 0, 2);
  rig->upload(second.data + kWidth - 1, std::array{2.0F});
  store(4 * kPageTokens - 1, first, second);
  std::array<uint64_t, 5> sums{};
  rig->checksum(sums, std::array{2, 0, 1, 3, 4}, std::array<const Paged*, 1>{cache.get()});
  EXPECT_EQ(sums[0], sums[1]);
  EXPECT_EQ(std::set(sums.begin(), sums.end()).size(), 4);
}

TEST_P(Kernels, RefusesWhatItCannotRun) {
  const auto backend = GetParam().make();
  EXPECT_FAILS(backend->allocate_pages({2, 260, 1}), "heads are 260 wide");
  EXPECT_FAILS(backend->allocate(size_t{1} << 40), "no room for another");
  const float large = 1e5F;
  const auto read = [&](int, int, std::byte* out) { std::memcpy(out, &large, sizeof large); };
  const auto wrong = backend->load({ElementType::kF32, 1, 1, read});
  EXPECT_FAILS(backend->reserve(Rig::kLimits), "weights beyond 65504");
  const auto right = backend->load(random_matrix(ElementType::kF32, 1, 1, 1));
  EXPECT_NO_THROW(backend->reserve(Rig::kLimits));
}

TEST_P(Kernels, ReplaysFromTheThirdStepOfAShape) {
  Rig rig(GetParam().make());
  const Rows rows = rig.random_rows(1, 8, 1);
  int calls = 0;
  const auto forward = [&](const Batch&) {
    rig->activate(rows, Activation::kSilu, nullptr);
    if (++calls == 2) fail("once");
  };
  rig.step({{0, 0, 1}}, forward);
  EXPECT_FAILS(rig.step({{0, 1, 1}}, forward), "once");
  for (int position = 1; position < 6; ++position) rig.step({{0, position, 1}}, forward);
  EXPECT_EQ(calls, 3);
}

TEST(Lookahead, LearnsTheMatrixAfterTheOneThatFollowsAttention) {
  const cuda::Device device;
  cuda::Lookahead lookahead(device);
  std::byte places[4];
  const auto after = [&](int place, int rows, bool follows_attention) {
    return lookahead.after({places + place, ElementType::kQ4_0, rows, 1}, follows_attention);
  };
  for (const bool is_known : {false, true}) {
    const std::span small = after(0, 16, true);
    EXPECT_TRUE(after(1, 32, false).empty());
    const std::span large = after(2, 16, true);
    after(3, 1 << 20, false);
    EXPECT_EQ(small.data(), is_known ? places + 1 : nullptr);
    EXPECT_EQ(small.size(), is_known ? cuda::matrix_footprint(ElementType::kQ4_0, 32, 128) : 0);
    EXPECT_LT(large.size(), device.cache_bytes);
  }
}

TEST(SelfCheck, PassesRightKernels) { EXPECT_NO_THROW(cuda::self_check(*cuda::make_gpu_backend())); }

TEST(SelfCheck, PassesCompactPagesOfEveryWidthUnlessATensorCoreIsWrong) {
  for (int width = 16; width <= 256; width += width < 128 ? 16 : 64)
    EXPECT_NO_THROW(cuda::self_check_compaction(*cuda::make_gpu_backend(), width)) << width;
  emulator::faulty_lane = 5;
  EXPECT_FAILS(cuda::self_check_compaction(*cuda::make_gpu_backend(), 16), "a layer of coded pages is off");
  emulator::faulty_lane = -1;
}

TEST(SelfCheck, CatchesAWrongTensorCore) {
  emulator::faulty_lane = 5;
  EXPECT_FAILS(cuda::self_check(*cuda::make_gpu_backend()), "Emulated GPU, CUDA failed its self-check");
  emulator::faulty_lane = -1;
}

}  // namespace
}  // namespace turing
