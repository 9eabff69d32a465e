// What the shared suite does not reach: large routers, replayed steps, and the cache.
#include <cmath>
#include <random>

#include "compute/cpu/host_experts.hpp"
#include "compute/cuda/cached_experts.hpp"
#include "compute/cuda/footprint.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/gpu_or_null.hpp"
#include "compute/cuda/self_check.hpp"
#include "compute/operation_suite.hpp"
#include "compute/reference/reference_backend.hpp"
#include "compute/rig.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using enum ElementType;
using Floats = std::vector<float>;
using emulator::Late;

// As a share of the root mean square.
double error_of(const Floats& actual, const Floats& expected) {
  double errors = 0, squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(actual.at(i) - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

// Takes every miss of a few picks and no other, so that a test does not depend on rates.
class PickyHost final : public HostExperts {
 public:
  PickyHost(int most_picks, int& groups) : most_picks_(most_picks), groups_(groups) {}

  void add_layer(ExpertParts parts, const std::byte* panels) override { inner_->add_layer(parts, panels); }
  void reserve() override { inner_->reserve(); }
  double seconds(int, int rows) const override { return rows <= most_picks_ ? 0 : INFINITY; }
  void compute(Rows outputs, Rows inputs, int layer, std::span<const Group> groups) override {
    groups_ += static_cast<int>(groups.size());
    inner_->compute(outputs, inputs, layer, groups);
  }

 private:
  std::unique_ptr<HostExperts> inner_ = make_host_experts(2);
  int most_picks_;
  int& groups_;
};

BackendCase emulated_with_experts(const char* name, int capability, Late late) {
  return {name, [=] {
            emulator::capability = capability;
            emulator::late = late;
            return cuda::make_gpu_backend({[] { return make_host_experts(2); }});
          }};
}

class Mixtures : public Operations {
 protected:
  void TearDown() override {
    emulator::late = Late::kUrgentStreams;
    emulator::pinnable_bytes = SIZE_MAX;
  }

  static bool is_emulated() { return GetParam().name != "gpu"; }

  // On a GPU, the real rates decide what the CPU takes.
  std::unique_ptr<Backend> make_with_host(int most_picks) {
    std::unique_ptr<Backend> backend = GetParam().make();
    if (!is_emulated()) return backend;
    return cuda::make_gpu_backend(
        {[=, this] { return std::make_unique<PickyHost>(most_picks, host_groups_); }});
  }

  int host_groups_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Cuda, Mixtures,
                         testing::Values(emulated_with_experts("late_fetches", 75, Late::kUrgentStreams),
                                         emulated_with_experts("early_fetches", 90, Late::kOtherStreams),
                                         BackendCase{"gpu", gpu_or_null}),
                         testing::PrintToStringParamName());

struct LayerShape {
  cuda::ExpertTypes types{kF16, kF16, kF16};
  int width = 72;
  int hidden = 40;
  int experts = 10;
  int chosen = 3;
  Activation activation = Activation::kSilu;
};

std::unique_ptr<ExpertLayer> load_layer(Rig& rig, const LayerShape& shape) {
  const auto sources = [shape](int expert) -> ExpertSources {
    return {random_matrix(shape.types[0], shape.hidden, shape.width, 3 * expert),
            random_matrix(shape.types[1], shape.hidden, shape.width, 3 * expert + 1),
            random_matrix(shape.types[2], shape.width, shape.hidden, 3 * expert + 2)};
  };
  const auto biases = [&](int size, int seed) {
    return rig.random_rows(shape.experts, size, seed, 0.3F).data;
  };
  return rig->experts().load({rig.random_norm(shape.width, 1, false),
                              rig.random_linear(kF16, shape.experts, shape.width, 2),
                              {.chosen = shape.chosen},
                              {.activation = shape.activation, .limit = 1, .sharpness = 1.7F, .up_offset = 1},
                              shape.hidden,
                              sources,
                              biases(shape.hidden, 3),
                              biases(shape.hidden, 4),
                              biases(shape.width, 5)});
}

// What each layer adds to zeros in each step, whose rows are its tokens' embeddings.
Floats run_layers(Rig& rig, const std::vector<LayerShape>& shapes, const std::vector<int>& steps,
                  int* forwards = nullptr) {
  std::vector<std::unique_ptr<ExpertLayer>> layers;
  std::vector<Linear> tables;
  std::vector<Rows> sums;
  const int most = std::ranges::max(steps);
  for (const LayerShape& shape : shapes) {
    layers.push_back(load_layer(rig, shape));
    tables.push_back(rig.random_linear(kF16, 50, shape.width, 6));
    sums.push_back(rig.random_rows(most, shape.width, 7));
  }
  float* inputs = rig.random_rows(most, std::ranges::max(shapes, {}, &LayerShape::width).width, 8).data;

  Floats all;
  for (int position = 0; const int rows : steps) {
    rig.step({{0, position, rows}}, [&](const Batch& batch) {
      if (forwards != nullptr) ++*forwards;
      for (size_t i = 0; i < layers.size(); ++i) {
        const Rows x{inputs, rows, sums[i].width}, sum{sums[i].data, rows, x.width};
        rig->embed(x, *tables[i].matrix, batch.tokens, Write::kReplace);
        rig->scale(sum, x, {0}, Write::kReplace);
        rig->experts().mix(sum, x, *layers[i], batch);
      }
    });
    for (const Rows& sum : sums)
      std::ranges::copy(rig.read({sum.data, rows, sum.width}), std::back_inserter(all));
    position += rows;
  }
  return all;
}

Floats reference_layers(const std::vector<LayerShape>& shapes, const std::vector<int>& steps) {
  Rig rig(make_reference_backend());
  return run_layers(rig, shapes, steps);
}

TEST_P(Mixtures, ResidentStepsAreReplayedAndCachedOnesAreNot) {
  const std::vector steps(5, 1);
  const Floats expected = reference_layers({{}}, steps);
  for (const bool cached : {false, true}) {
    Rig rig(GetParam().make());
    if (cached) rig->experts().use_cache({.bytes = 1 << 20, .uses_host = false});
    int forwards = 0;
    EXPECT_LT(error_of(run_layers(rig, {{}}, steps, &forwards), expected), 4e-3);
    EXPECT_EQ(forwards, cached ? 5 : 2);
  }
}

// Sums are shared among warps unevenly, and an expert has groups of a few picks and of many.
TEST_P(Mixtures, FewRowsHaveTheBitsThatTheyHaveAlone) {
  const std::vector<LayerShape> shapes{{{kQ4_0, kQ4_0, kQ8_0}, 672, 32, 3, 2}};
  Rig alone(GetParam().make()), together(GetParam().make());
  const Floats actual = run_layers(together, shapes, {cuda::kNarrowTokens});
  EXPECT_LT(error_of(actual, reference_layers(shapes, {cuda::kNarrowTokens})), 4e-3);
  EXPECT_TRUE(run_layers(alone, shapes, {1, 1, 7, 23}) == actual);
}

// An expert has more picks than a group holds, in steps of both sizes. ReLU is not applied by the product.
TEST_P(Mixtures, PopularExpertsHaveSeveralGroups) {
  for (const Activation activation : {Activation::kSilu, Activation::kRelu}) {
    const std::vector<LayerShape> shapes{{{kQ4_0, kQ4_0, kQ4_0}, 288, 160, 2, 2, activation}};
    const std::vector steps{cuda::kWidePicks + 9, cuda::kNarrowPicks + 1};
    Rig rig(GetParam().make());
    EXPECT_LT(error_of(run_layers(rig, shapes, steps), reference_layers(shapes, steps)), 4e-3);
  }
}

// Each finds in its cell what an expert of another type and shape left there.
TEST_P(Mixtures, FetchedExpertsOfEveryTypeHaveTheBitsOfResidentOnes) {
  std::vector<LayerShape> shapes;
  for (const ElementInfo& element : kElementTypes) {
    const int size = is_quantised(element.type) ? element.block_size : 40;
    shapes.push_back({{element.type, element.type, element.type}, size < 128 ? 3 * size : size, size, 2, 1});
  }
  Rig resident(GetParam().make()), cached(GetParam().make());
  cached->experts().use_cache({.bytes = 0, .uses_host = false});
  const Floats actual = run_layers(cached, shapes, {2});
  EXPECT_LT(error_of(actual, reference_layers(shapes, {2})), 4e-3);
  EXPECT_TRUE(actual == run_layers(resident, shapes, {2}));
}

// With weights that are floats the CPU is exact, so no slip can hide in its rounding.
TEST_P(Mixtures, TheProcessorComputesSomeMisses) {
  const std::vector<LayerShape> shapes(2);
  const std::vector steps{40, 3, 1, 1, 5, 1, 1, 1};
  const Floats expected = reference_layers(shapes, steps);
  for (const int most_picks : {1, 11}) {
    Rig rig(make_with_host(most_picks));
    rig->experts().use_cache({.bytes = 5 * cuda::expert_slot_footprint(kF16, kF16, kF16, 72, 40)});
    host_groups_ = 0;
    EXPECT_LT(error_of(run_layers(rig, shapes, steps), expected), 4e-3);
    if (is_emulated()) {
      EXPECT_GT(host_groups_, 0);
    }
  }
}

TEST_P(Mixtures, TheProcessorTakesNoMorePicksThanItHasRoomFor) {
  const std::vector<LayerShape> shapes{{.experts = 4, .chosen = 4}};
  Rig rig(make_with_host(HostExperts::kMaxRows));
  rig->experts().use_cache({.bytes = 0});
  EXPECT_LT(error_of(run_layers(rig, shapes, {100}), reference_layers(shapes, {100})), 4e-3);
  if (is_emulated()) {
    EXPECT_EQ(host_groups_, HostExperts::kMaxRows / 100);
  }
}

TEST_P(Mixtures, ACacheRefusesAtTheStartWhatResidentExpertsWould) {
  for (const bool cached : {false, true}) {
    for (const bool is_unreadable : {false, true}) {
      Rig rig(GetParam().make());
      if (cached) rig->experts().use_cache({.bytes = 0});
      const auto sources = [=](int expert) -> ExpertSources {
        const auto read = [=](int, int, std::byte* out) {
          if (expert == 2 && is_unreadable) fail("a bad sector");
          const float weight = expert == 2 ? 1e5F : 1;
          std::memcpy(out, &weight, sizeof weight);
        };
        return {random_matrix(kF32, 1, 1, 1), random_matrix(kF32, 1, 1, 2), {kF32, 1, 1, read}};
      };
      const auto start = [&] {
        const auto layer = rig->experts().load({{}, rig.random_linear(kF32, 4, 1, 1), {1}, {}, 1, sources});
        rig->reserve({1, 1, 1, 1});
      };
      EXPECT_FAILS(start(), is_unreadable ? "a bad sector" : "weights beyond 65504");
    }
  }
}

constexpr TinyModel kModel{.type = kQ8_0,
                           .vocabulary = 32,
                           .layers = 3,
                           .hidden = 32,
                           .query_heads = 1,
                           .key_heads = 1,
                           .experts = 8};
constexpr int64_t kSlotBytes = cuda::expert_slot_footprint(kQ8_0, kQ8_0, kQ8_0, kModel.width, kModel.hidden);
constexpr int kExperts = kModel.layers * kModel.experts;

// One sequence through a whole model.
class Talk {
 public:
  static constexpr int kPages = 12;
  static constexpr int64_t kPoolBytes = 4 * kModel.layers * kPages * kPageTokens * kModel.head_width;

  explicit Talk(std::unique_ptr<Backend> backend, std::optional<ExpertCacheOptions> cache = {})
      : backend_(std::move(backend)) {
    if (cache) experts().use_cache(*cache);
    model_ = load_model(*open_checkpoint(folder_.write("tiny.gguf", tiny_gguf(kModel).bytes())), *backend_);
    model_->reserve({64, 1, 64, 128}, kPages);
  }

  Experts& experts() { return backend_->experts(); }

  // The pages that it will need lie apart.
  static int page_at(int position) { return 1 + position / kPageTokens * 4; }
  void start_again() { position_ = 0; }
  int next_position() const { return position_; }

  void set_lent(int page, bool is_lent) {
    if (std::exchange(is_lent_[page], is_lent) == is_lent) return;
    model_->for_each_paged(PageKind::kFull,
                           [&](Paged& paged) { is_lent ? paged.lend(page, 1) : paged.reclaim(page, 1); });
  }

  // The last row's logits join `logits`.
  void step(int rows, std::optional<Token> token = {}) {
    std::vector<int32_t> tokens, positions, slots, pages;
    for (const int end = position_ + rows; position_ < end; ++position_) {
      tokens.push_back(token.value_or(position_ * position_ / 3 % kModel.vocabulary));
      positions.push_back(position_);
      slots.push_back(page_at(position_) * kPageTokens + position_ % kPageTokens);
    }
    for (int position = 0; position < position_; position += kPageTokens) pages.push_back(page_at(position));
    const SequenceRows sequence[] = {{0, rows, 0}};
    const int32_t last[] = {rows - 1};
    const int allocations = emulator::allocations;
    const Rows result = model_->forward({tokens, positions, slots, sequence, pages, last}, {});
    // The first makes room for batches.
    EXPECT_TRUE(logits.empty() || emulator::allocations == allocations);
    logits.resize(logits.size() + result.width);
    backend_->download(std::span(logits).last(result.width), result.data);
  }

  // Prompts of both sizes, between replies.
  const Floats& run(const std::function<void(int rows)>& before_step = [](int) {}) {
    for (const int rows : {1, 1, 1, 35, 1, 1, 1, 1, 20, 1, 1, 1, 1, 1, 1}) {
      before_step(rows);
      step(rows);
    }
    return logits;
  }

  Floats logits;

 private:
  TemporaryFolder folder_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  std::array<bool, kPages> is_lent_{};
  int position_ = 0;
};

TEST_P(Mixtures, AModelHasTheSameBitsAtEverySizeOfCache) {
  const Floats expected = Talk(GetParam().make()).run();
  EXPECT_LT(error_of(expected, Talk(make_reference_backend()).run()), 0.01);
  int64_t fewer_hits = -1;
  for (const int slots : {0, 1, 9, kExperts}) {
    SCOPED_TRACE(slots);
    Talk talk(GetParam().make(),
              {{.bytes = slots * kSlotBytes, .prefetches = slots != kExperts, .uses_host = false}});
    EXPECT_TRUE(talk.run() == expected);
    const ExpertUsage usage = talk.experts().usage();
    EXPECT_EQ(usage.cache_bytes, slots * kSlotBytes);
    EXPECT_EQ(usage.decoding.total(), 13 * kModel.layers * kModel.chosen);
    EXPECT_GE(usage.decoding.hits, std::exchange(fewer_hits, usage.decoding.hits));
    EXPECT_EQ(usage.decoding.prefetched > 0, slots == 9);
    if (slots != kExperts) continue;
    const int64_t misses = usage.decoding.misses + usage.prefilling.misses;
    EXPECT_LE(misses, kExperts);
    EXPECT_EQ(usage.fetched_bytes, misses * 3 * stored_bytes(kQ8_0, kModel.width * kModel.hidden));
  }
}

TEST_P(Mixtures, AModelHasTheSameBitsWhileSlotsAndPagesTradeMemory) {
  const Floats expected = Talk(GetParam().make()).run();
  const int64_t most = 2 * kSlotBytes + Talk::kPoolBytes;
  Talk talk(GetParam().make(), {{.bytes = most, .uses_host = false, .lent_bytes = Talk::kPoolBytes}});
  EXPECT_EQ(talk.experts().usage().cache_bytes, 2 * kSlotBytes);
  const int allocations = emulator::allocations;
  for (int page = 0; page < Talk::kPages; ++page) talk.set_lent(page, true);
  talk.experts().resize_cache(most);
  EXPECT_GT(talk.experts().usage().cache_bytes, most - kModel.layers * kSlotBytes);

  std::mt19937 random(1);
  talk.run([&](int rows) {
    // Sometimes too little, so that reclaiming has to shrink it further.
    const auto bytes = static_cast<int64_t>(random() % 2 == 0 ? most : random() % most);
    talk.experts().resize_cache(bytes);
    for (int page = 0; page < Talk::kPages; ++page) {
      const bool is_needed = page % 4 == 1 && page <= Talk::page_at(talk.next_position() + rows - 1);
      talk.set_lent(page, !is_needed && random() % 8 != 0);
    }
    talk.experts().resize_cache(bytes);
    EXPECT_LE(talk.experts().usage().cache_bytes, bytes);
  });
  EXPECT_TRUE(talk.logits == expected);
  EXPECT_GT(talk.experts().usage().decoding.hits, 0);
  EXPECT_LE(emulator::allocations, allocations + 1);

  for (int page = 0; page < Talk::kPages; ++page) talk.set_lent(page, false);
  EXPECT_LE(talk.experts().usage().cache_bytes, 2 * kSlotBytes);
}

// The reply is one token at position 0, and its experts land among lent pages.
TEST_P(Mixtures, NeitherAPromptNorReclaimingFlushesWhatAReplyUses) {
  constexpr int kUsed = kModel.layers * kModel.chosen;
  Talk talk(GetParam().make(), {{kUsed * kSlotBytes + Talk::kPoolBytes, false, false, Talk::kPoolBytes}});
  talk.experts().resize_cache(0);
  for (int page = 2; page < Talk::kPages; ++page) talk.set_lent(page, true);
  talk.experts().resize_cache(kUsed * kSlotBytes);
  talk.step(1, 5);
  EXPECT_EQ(talk.experts().usage().decoding.misses, kUsed);
  for (int page = 0; page < Talk::kPages; ++page) talk.set_lent(page, false);
  talk.start_again();
  talk.step(1, 5);
  EXPECT_EQ(talk.experts().usage().decoding.hits, kUsed);
  EXPECT_TRUE(std::equal(talk.logits.begin() + kModel.vocabulary, talk.logits.end(), talk.logits.begin()));

  talk.step(40);
  EXPECT_GT(talk.experts().usage().prefilling.misses, kUsed);
  talk.start_again();
  talk.step(1, 5);
  EXPECT_EQ(talk.experts().usage().decoding.hits, 2 * kUsed);
}

TEST_P(Mixtures, AModelRunsWithTheProcessorsHelpHoweverMuchIsPinned) {
  const Floats expected = Talk(GetParam().make()).run();
  for (const size_t pinnable : {SIZE_MAX, size_t{kModel.experts * kSlotBytes / 2}}) {
    emulator::pinnable_bytes = pinnable;
    Talk talk(pinnable == SIZE_MAX ? GetParam().make() : make_with_host(1), {{.bytes = 9 * kSlotBytes}});
    EXPECT_LT(error_of(talk.run(), expected), 0.1);
    EXPECT_GT(talk.experts().usage().decoding.hits, 0);
  }
}

TEST(Choosing, AgreesWithTheProcessorOnLargeRoutersTiesAndNan) {
  const cuda::Device device;
  const Floats bias = random_floats(kMaxExperts, 1, 0.1F);
  const std::pair<int, Routing> cases[] = {
      {kMaxExperts, {.chosen = kMaxChosen}},
      {33,
       {.chosen = 5, .scoring = Scoring::kRootSoftplus, .renormalises = false, .choice_bias = bias.data()}},
      {256, {.chosen = 8, .scoring = Scoring::kSigmoid, .scale = 2.5F, .groups = 8, .chosen_groups = 4}},
      {1, {.chosen = 1}}};
  for (const auto& [experts, routing] : cases) {
    Floats logits = random_floats(3 * experts, 2, 8);
    for (int i = 0; i < experts; ++i) {
      logits[experts + i] = std::round(logits[experts + i] / 4);
      logits[2 * experts + i] = NAN;
    }
    std::vector<Choice> actual(3 * routing.chosen), expected(actual.size());
    cuda::choose(device, {{logits.data(), 3, experts}, routing, nullptr, nullptr, actual.data()});
    device.wait();
    for (int row = 0; row < 3; ++row)
      choose_experts(std::span(logits).subspan(row * experts, experts), routing, 0,
                     &expected[row * routing.chosen]);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].expert, expected[i].expert) << experts << " experts, pick " << i;
      EXPECT_THAT(actual[i].weight, testing::NanSensitiveFloatNear(expected[i].weight, 1e-5F));
    }
  }
}

// The link's copies run ahead of its tiling, which is still to do when the pages are reclaimed.
TEST(SlotMemory, MovesAnExpertThatIsOnItsWayOutOfReclaimedPages) {
  emulator::late = Late::kNewestStream;
  constexpr int kCount = 3, kSize = 32;
  const cuda::Device device;
  const auto source = [](int expert) { return random_matrix(kQ4_0, kSize, kSize, expert); };
  const Matrix router(kF16, kCount, kSize);
  const cuda::GpuExpertLayer layer({.router = {&router}, .hidden = kSize, .sources = [&](int expert) {
                                      return ExpertSources{source(expert), source(expert), source(expert)};
                                    }});
  const size_t bytes = layer.layout.tile_bytes;
  ThreadPool readers(1);
  const cuda::HostCopy copy(layer, readers);
  cuda::ExpertLink link(device, layer.layout.panel_bytes);
  ExpertCache cache;
  cache.add_layer(kCount);
  cuda::SlotMemory slots(device, link, cache, bytes, kCount);
  const cuda::PageMemory pages(device, slots, kCount, bytes);

  pages.lend(0, kCount);
  slots.resize(kCount);
  for (int expert = 0; expert < kCount; ++expert) {
    const int slot = cache.admit(0, expert);
    slots.fill(slot, link.fetch(slots[slot].cell, copy.panels(expert), layer.layout));
  }
  pages.reclaim(0, kCount);
  link.drain();
  EXPECT_EQ(std::ranges::count(pages.as<char>(), 0), kCount * bytes);

  const cuda::DeviceMemory expected = device.allocate(bytes);
  for (int expert = 0; expert < kCount; ++expert) {
    link.fetch(expected.as<std::byte>().data(), copy.panels(expert), layer.layout);
    link.drain();
    EXPECT_EQ(std::memcmp(slots[cache.slot_of(0, expert)].cell, expected.as<char>().data(), bytes), 0)
        << expert;
  }
  emulator::late = Late::kUrgentStreams;
}

TEST(MissSplit, EndsBothSidesAtAboutTheSameTime) {
  const auto taken = [](double host_seconds, bool copies_block_host) {
    cuda::MissSplit split(1, copies_block_host);
    int count = 0;
    while (count < 8 && split.takes(8 - count, host_seconds)) ++count;
    return count;
  };
  EXPECT_EQ(taken(0.1, false), 8);
  EXPECT_EQ(taken(1, false), 4);
  EXPECT_EQ(taken(3, false), 2);
  EXPECT_EQ(taken(9, false), 0);
  EXPECT_EQ(taken(0.9, true), 8);
  EXPECT_EQ(taken(1.1, true), 0);
}

TEST(Allowance, FollowsWhatTheLinkFinishes) {
  cuda::Allowance allowance;
  int allowed = 0;
  for (int layer = 0; layer < 50; ++layer) {
    allowed = allowance.next(std::max(allowed - 5, 0));
    EXPECT_TRUE(layer < 5 || allowed == 5 || allowed == 6) << allowed;
  }
  EXPECT_EQ(allowance.next(100), 0);
  EXPECT_EQ(allowance.next(0), 1);
}

TEST(Footprint, CoversWhatExpertsTake) {
  const LayerShape shape{{kQ4_0, kQ4_0, kQ6_K}, 512, 256, 4, 4};
  const int64_t slot = cuda::expert_slot_footprint(kQ4_0, kQ4_0, kQ6_K, shape.width, shape.hidden);
  const auto taken_by_reserving = [&](bool has_experts) {
    Rig rig(cuda::make_gpu_backend({[] { return make_host_experts(1); }}));
    rig->experts().use_cache({.bytes = 3 * slot});
    rig.random_linear(kF16, 1, shape.width, 1);
    const auto layer = has_experts ? load_layer(rig, shape) : nullptr;
    const int64_t before = rig->free_memory();
    rig->reserve({300, 1, 1, 300});
    return before - rig->free_memory();
  };
  const int64_t taken = taken_by_reserving(true) - taken_by_reserving(false);
  const int64_t planned =
      (3 + cuda::kTransitSlots) * slot + cuda::mixing_footprint(300, 4, 4, shape.width, shape.hidden);
  EXPECT_THAT(taken, testing::AllOf(testing::Le(planned), testing::Gt(planned * 9 / 10)));
}

TEST(SelfCheck, CoversEachKindOfExpertsOnce) {
  std::vector<cuda::ExpertTypes> checked;
  Rig rig(cuda::make_gpu_backend(
      {.check_experts = [&](const cuda::ExpertTypes& types, bool) { checked.push_back(types); }}));
  const cuda::ExpertTypes first{kF16, kF16, kF16}, second{kF16, kF16, kBF16};
  for (const cuda::ExpertTypes& types : {first, second, first}) load_layer(rig, {types});
  EXPECT_THAT(checked, testing::ElementsAre(first, second));
}

TEST(SelfCheck, PassesRightExpertsAndCatchesWrongOnes) {
  const cuda::ExpertTypes types{kQ4_K, kQ4_K, kQ6_K};
  EXPECT_NO_THROW(cuda::self_check_experts(*cuda::make_gpu_backend(), types, true));
  emulator::faulty_lane = 5;
  EXPECT_FAILS(cuda::self_check_experts(*cuda::make_gpu_backend(), types, false),
               "a layer of Q4_K experts is off");
  emulator::faulty_lane = -1;
}

}  // namespace
}  // namespace turing
