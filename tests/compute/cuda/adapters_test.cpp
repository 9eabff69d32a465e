// What the shared suite does not reach: split sums, long steps, graphs, and the order of copies.
#include <cuda_runtime_api.h>

#include <future>
#include <limits>

#include "compute/adaptation.hpp"
#include "compute/cpu/host_products.hpp"
#include "compute/cuda/footprint.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/cuda/self_check.hpp"
#include "compute/operation_suite.hpp"
#include "compute/reference/reference_backend.hpp"
#include "compute/rig.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"

namespace turing {
namespace {

using enum ElementType;
using Floats = std::vector<float>;
using emulator::Late;

constexpr float kTolerance = 4e-3F;

BackendCase emulated_with_products(const char* name, int capability, Late late) {
  return {name, [=] {
            emulator::capability = capability;
            emulator::late = late;
            return cuda::make_gpu_backend({.make_products = [] { return make_host_products(1); }});
          }};
}

class Adapters : public Operations {
 protected:
  void TearDown() override { emulator::late = Late::kUrgentStreams; }
};

INSTANTIATE_TEST_SUITE_P(Cuda, Adapters,
                         testing::Values(emulated_with_products("late_copies", 75, Late::kUrgentStreams),
                                         emulated_with_products("late_steps", 90, Late::kOtherStreams),
                                         BackendCase{"gpu", gpu_or_null}),
                         testing::PrintToStringParamName());

MatrixSource floats(int rows, int columns, const Floats& values) {
  return {kF32, rows, columns, [=](int first, int count, std::byte* out) {
            std::memcpy(out, &values[first * columns], sizeof(float) * count * columns);
          }};
}

LowRankUpdate update(const Linear& linear, int rank, uint32_t seed = 1) {
  const Matrix* matrix = linear.matrix;
  return {matrix, false, random_matrix(kF16, rank, matrix->columns, seed),
          random_matrix(kBF16, matrix->rows, rank, seed + 1), 2};
}

Adaptation& reserve(Rig& rig) {
  rig->reserve(Rig::kLimits);
  rig->adaptation()->reserve(2, Rig::kLimits);
  return *rig->adaptation();
}

// As the engine does, it stages on another thread.
void fill(Adaptation& slots, int slot, const std::vector<LowRankUpdate>& updates) {
  slots.fill(slot, std::async(std::launch::async, [&] { return slots.stage(updates); }).get());
  while (!slots.is_filled(slot)) std::this_thread::yield();
}

RigPiece piece(int sequence, int count, int32_t adapter) { return {sequence, 0, count, 0, adapter}; }

// A product with so many columns that the sums of its updates are split.
struct LongProduct {
  explicit LongProduct(Rig& rig)
      : rig(rig),
        linear(rig.random_linear(kF16, 20, 1100, 1)),
        input(rig.random_rows(40, 1100, 2)),
        output(rig.random_rows(40, 20, 3)),
        slots(reserve(rig)) {}

  void enqueue(const std::vector<RigPiece>& pieces) {
    rig.step(pieces, [&](const Batch& batch) {
      ++passes;
      rows = {output.data, batch.rows(), output.width};
      rig->multiply(rows, {input.data, batch.rows(), input.width}, linear, Write::kReplace);
    });
  }

  Floats run(const std::vector<RigPiece>& pieces) {
    enqueue(pieces);
    return rig.read(rows);
  }

  Rig& rig;
  Linear linear;
  Rows input, output, rows;
  Adaptation& slots;
  int passes = 0;
};

TEST_P(Adapters, SplitTheirSumsInShortAndLongSteps) {
  expect_as_reference(kTolerance, [](Rig& rig) {
    LongProduct product(rig);
    fill(product.slots, 0, {update(product.linear, 3)});
    fill(product.slots, 1, {update(product.linear, kMaxRank)});  // it takes more than one pinned buffer
    Floats all = product.run({piece(0, 1, 1), piece(1, 9, 0)});
    std::ranges::copy(product.run({piece(0, 1, kNoAdapter), piece(1, 38, 0), piece(2, 1, 1)}),
                      std::back_inserter(all));
    return all;
  });
}

TEST_P(Adapters, GiveARowTheSameBitsInStepsOfUpTo32) {
  Rig rig(GetParam().make());
  LongProduct product(rig);
  fill(product.slots, 0, {update(product.linear, 16)});
  const Floats alone = product.run({piece(0, 1, 0)}), all = product.run({piece(0, cuda::kNarrowTokens, 0)});
  EXPECT_TRUE(std::ranges::equal(alone, std::span(all).first(alone.size())));
  fill(product.slots, 1, {update(product.linear, 40)});
  const Floats mixed = product.run({piece(0, 5, 1), piece(1, 11, 0)});
  const auto tail = [&](const Floats& rows) {
    return std::span(rows).subspan(5 * alone.size(), 11 * alone.size());
  };
  EXPECT_TRUE(std::ranges::equal(tail(mixed), tail(all)));
}

// The gate has an even number of tiles, and then an odd one.
TEST_P(Adapters, LeaveOtherRowsOfAGatedProductTheirBits) {
  for (const int hidden : {120, 100}) {
    Rig rig(GetParam().make());
    const Linear gate = rig.random_linear(kQ4_0, hidden, 1024, 1, true),
                 up = rig.random_linear(kQ4_0, hidden, 1024, 2);
    const GatedArgs args{
        rig.random_rows(2, hidden, 3),
        {rig.random_rows(2, 1024, 4), rig.random_norm(1024, 5, false), rig.random_rows(2, 1024, 6)},
        gate,
        up,
        Activation::kGeluTanh,
        rig.random_rows(2, hidden, 7)};
    fill(reserve(rig), 0, {update(up, 8)});
    const auto run = [&](int32_t second) {
      rig.step({piece(0, 1, kNoAdapter), piece(1, 1, second)},
               [&](const Batch&) { rig->project_gated(args); });
      return rig.read(args.output);
    };
    const Floats plain = run(kNoAdapter), mixed = run(0);
    EXPECT_GE(std::ranges::mismatch(plain, mixed).in1 - plain.begin(), hidden);
    EXPECT_NE(plain, mixed);
  }
}

TEST_P(Adapters, UpdateManyMatricesOfOneInputWhereverTheyAre) {
  for (const bool is_split : {false, true}) {
    expect_as_reference(2 * kTolerance, [&](Rig& rig) {
      std::vector<std::unique_ptr<Matrix>> matrices;
      std::vector<Projection> projections;
      const Rows all = rig.random_rows(3, 400, 1);
      for (float* next = all.data; const int rows : {270, 9, 32, 20, 69}) {
        const MatrixSource source = random_matrix(kF32, rows, 72, rows);
        matrices.push_back(is_split && rows != 32 ? rig->load_on_host(source) : rig->load(source));
        projections.push_back({{matrices.back().get()}, {std::exchange(next, next + 3 * rows), 3, rows}});
      }
      const NormedRows input{rig.random_rows(3, 72, 2), rig.random_norm(72, 3, true),
                             rig.random_rows(3, 72, 4)};
      std::vector<LowRankUpdate> updates;
      for (const int index : {0, 2, 3, 4})
        updates.push_back(update(projections[index].linear, 4 + index, index));
      fill(reserve(rig), 1, updates);
      rig.step({piece(0, 3, 1)}, [&](const Batch&) { rig->project(input, projections); });
      return rig.read(all);
    });
  }
}

TEST_P(Adapters, KeepFactorsOutsideTheRangeOfHalves) {
  for (const float magnitude : {1e-9F, 1e9F}) {
    expect_as_reference(kTolerance, [&](Rig& rig) {
      LongProduct product(rig);
      fill(product.slots, 0,
           {{product.linear.matrix, false, floats(4, 1100, random_floats(4400, 1, magnitude)),
             floats(20, 4, random_floats(80, 2, 0.1F / magnitude)), 1}});
      return product.run({piece(0, 1, 0)});
    });
  }
}

TEST_P(Adapters, ReplayAndNeverWaitWhileSlotsChange) {
  const auto scenario = [](Rig& rig) {
    LongProduct product(rig);
    Adaptation& slots = product.slots;
    for (const int slot : {0, 1}) fill(slots, slot, {update(product.linear, 16, slot)});
    product.run({piece(0, 2, 0), piece(1, 1, 0)});
    const int waits = emulator::waits;
    for (const int32_t other : {0, kNoAdapter, 1}) product.enqueue({piece(0, 2, 1), piece(1, 1, other)});
    slots.clear(1);  // steps that read it may not have begun
    fill(slots, 1, {update(product.linear, 7, 9)});
    EXPECT_EQ(emulator::waits, waits);
    Floats all = rig.read(product.rows);
    std::ranges::copy(product.run({piece(0, 1, 0), piece(1, 2, 1)}), std::back_inserter(all));
    return std::pair{product.passes, all};
  };
  Rig rig(GetParam().make()), reference(make_reference_backend());
  const auto [passes, outputs] = scenario(rig);
  EXPECT_EQ(passes, 2);
  EXPECT_THAT(outputs, testing::Pointwise(testing::FloatNear(0.01F), scenario(reference).second));
}

TEST_P(Adapters, CaptureAgainForAMatrixThatNoneHadUpdated) {
  expect_as_reference(kTolerance, [](Rig& rig) {
    LongProduct product(rig);
    fill(product.slots, 0, {});
    for (int step = 0; step < 2; ++step) product.run({piece(0, 1, 0)});
    fill(product.slots, 1, {update(product.linear, 4)});
    return product.run({piece(0, 1, 1)});
  });
}

TEST(AdapterSlots, FillLateAndGiveBackTheirMemory) {
  Rig rig(cuda::make_gpu_backend());
  LongProduct product(rig);
  const int64_t before = rig->free_memory();
  const LowRankUpdate updates[] = {update(product.linear, 5)};
  product.slots.fill(0, product.slots.stage(updates));
  EXPECT_FALSE(product.slots.is_filled(0));
  EXPECT_TRUE(product.slots.is_filled(0));
  EXPECT_EQ(before - rig->free_memory(), updates[0].lower_footprint() + updates[0].upper_footprint());

  product.slots.clear(0);
  LowRankUpdate broken[] = {updates[0]};
  broken[0].upper = floats(20, 5, Floats(100, std::numeric_limits<float>::infinity()));
  EXPECT_FAILS(product.slots.stage(broken), "holds inf, which is not a finite number");
  fill(product.slots, 0, {});
  EXPECT_EQ(rig->free_memory(), before);
}

// The table cannot arrive until the prompt's own operations begin.
TEST(AdapterSlots, ServeAStepThatWasCapturedBeforeTheWeightsArrived) {
  const auto backend = cuda::make_gpu_backend();
  backend->defer_loading();
  std::promise<void> prompt_began;
  const auto table = backend->load({kF32, 4, 1, [&](int, int count, std::byte* out) {
                                      prompt_began.get_future().wait();
                                      std::memset(out, 0, count * sizeof(float));
                                    }});
  const auto output = backend->allocate(3);
  backend->reserve(Rig::kLimits);
  backend->adaptation()->reserve(1, Rig::kLimits);
  fill(*backend->adaptation(), 0, {{table.get(), true, floats(4, 1, {1, 2, 3, 4}), floats(1, 1, {5}), 2}});

  std::vector<int> calls;
  const auto step = [&](const std::vector<int32_t>& at) {
    const SequenceRows sequence[] = {{0, static_cast<int>(at.size()), 0}};
    const int32_t zeros[3] = {}, last[] = {sequence[0].row_count - 1};
    Batch batch{at, at, at, sequence, std::span(zeros, 1), last};
    batch.adapters = std::span(zeros, at.size());
    batch.output_adapters = std::span(zeros, 1);
    backend->step(batch, [&](const Batch& staged) {
      calls.push_back(staged.rows());
      if (staged.rows() > 1) prompt_began.set_value();
      backend->embed({output->data(), staged.rows(), 1}, *table, staged.tokens, Write::kReplace);
    });
    Floats values(at.size());
    backend->download(values, output->data());
    return values;
  };
  EXPECT_EQ(step({0, 1, 2}), (Floats{10, 20, 30}));
  EXPECT_EQ(step({3}), Floats{40});
  EXPECT_EQ(calls, (std::vector{1, 1, 3}));
}

TEST(AdapterSlots, AreRefusedWithoutPoolsOrWithAWrongTensorCore) {
  const auto check = [] { cuda::self_check_adapters(*cuda::make_gpu_backend()); };
  const auto backend = cuda::make_gpu_backend({.check_adapters = check});
  emulator::has_memory_pools = false;
  EXPECT_FAILS(backend->adaptation()->reserve(1, Rig::kLimits), "adapters need CUDA's memory pools");
  emulator::has_memory_pools = true;
  emulator::faulty_lane = 5;
  EXPECT_FAILS(backend->adaptation()->reserve(1, Rig::kLimits), "a layer of adapted weights is off");
  emulator::faulty_lane = -1;
}

}  // namespace
}  // namespace turing
