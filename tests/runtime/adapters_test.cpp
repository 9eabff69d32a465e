#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "adapters/fitting.hpp"
#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "engine/guesser.hpp"
#include "engine/scheduling/adapter_slots.hpp"
#include "formats/checkpoint.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using testing::HasSubstr;
using SharedAdapter = std::shared_ptr<const Adapter>;

// Of `tiny_gguf`'s model.
std::string adapter_bytes(uint32_t seed, int rank = 4) {
  GgufWriter gguf;
  gguf.fields = {{"general.type", "adapter"}, {"general.architecture", "llama"}, {"adapter.type", "lora"}};
  const std::tuple<std::string, int, int> modules[] = {{"blk.0.attn_k", 128, 64},
                                                       {"blk.0.ffn_gate", 96, 64},
                                                       {"blk.1.attn_output", 64, 256},
                                                       {"blk.1.ffn_down", 64, 96},
                                                       {"output", 301, 64}};
  for (seed *= 100; const auto& [module, rows, columns] : modules) {
    gguf.add(module + ".weight.lora_a", {rank, columns}, ElementType::kF16,
             random_floats(rank * columns, ++seed, 0.3F));
    gguf.add(module + ".weight.lora_b", {rows, rank}, ElementType::kF16,
             random_floats(rank * rows, ++seed, 0.3F));
  }
  return gguf.bytes();
}

// A quantised model on the real kernels.
struct AdaptedEngine {
  explicit AdaptedEngine(const SchedulerOptions& options = {}, int threads = 1, Speculation speculation = {})
      : backend(make_cpu_backend(threads)),
        model(load_model(
            *open_checkpoint(folder.write("tiny.gguf", tiny_gguf({.type = ElementType::kQ4_0}).bytes())),
            *backend)),
        engine(*model, *backend, tokenizer, {.rows = 64, .sequences = 8, .outputs = 64, .context = 512}, 128,
               options, steady_seconds, std::move(speculation)) {}

  SharedAdapter write(const std::string& name, uint32_t seed, int rank = 4) const {
    return std::make_shared<const Adapter>(folder.write(name, adapter_bytes(seed, rank)));
  }

  RequestId submit(SharedAdapter adapter, int tokens = 12, Lane lane = Lane::kInteractive) {
    Request request{.prompt = std::vector<Token>(70),
                    .sampling = {.temperature = 0},
                    .max_tokens = tokens,
                    .logprobs = 0,
                    .lane = lane,
                    .adapter = std::move(adapter)};
    std::iota(request.prompt.begin(), request.prompt.end(), 5);
    return engine.submit(std::move(request));
  }

  void step() {
    for (const Event& event : engine.step()) outcomes[event.request].hear(event);
  }

  Outcome await(RequestId id) {
    while (!outcomes[id].over()) step();
    return outcomes[id];
  }

  Outcome run(SharedAdapter adapter, int tokens = 12) { return await(submit(std::move(adapter), tokens)); }

  TemporaryFolder folder;
  FakeTokenizer tokenizer;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  Engine engine;
  std::map<RequestId, Outcome> outcomes;
};

// From a cold cache, with no other request. Seed 0 is the base.
Outcome alone(uint32_t seed, int tokens = 12) {
  AdaptedEngine served;
  return served.run(seed > 0 ? served.write("only", seed) : nullptr, tokens);
}

int cached_tokens(const Outcome& outcome) {
  return outcome.finished.value_or(Finished{}).usage.cached_tokens;
}

TEST(Adapters, ChangeNoBitOfEachOtherInABatchOrWithDrafts) {
  const std::vector<uint32_t> seeds{1, 0, 2, 3, 1, 0};
  std::vector<Outcome> expected;
  Guesser::Replies replies;
  for (const uint32_t seed : seeds) replies.push_back(expected.emplace_back(alone(seed, 30)).tokens);
  EXPECT_NE(expected[0].tokens, expected[1].tokens);
  EXPECT_NE(expected[0].tokens, expected[2].tokens);

  for (const int slots : {32, 1}) {
    AdaptedEngine served({.adapter_slots = slots}, 2, slots == 1 ? guessing(replies, 1) : Speculation());
    for (const uint32_t seed : seeds)
      served.submit(seed > 0 ? served.write(std::to_string(served.engine.load().waiting[0]), seed) : nullptr,
                    30);
    for (size_t id = 0; id < seeds.size(); ++id)
      EXPECT_EQ(served.await(id).logprobs, expected[id].logprobs) << id;
    EXPECT_EQ(served.engine.load().speculation.passes > 0, slots == 1);
    // Two files have the same contents. One slot may change hands between their requests.
    EXPECT_THAT(served.engine.load().adapters.loads, testing::AnyOf(3, slots == 1 ? 4 : 3));
  }
}

TEST(Adapters, ShareNoCachedPagesEvenUnderOneName) {
  AdaptedEngine served;
  const SharedAdapter a = served.write("a", 1), b = served.write("b", 2);
  for (const auto& [adapter, seed, cached] : {std::tuple{a, 1, 0}, {b, 2, 0}, {nullptr, 0, 0}, {a, 1, 69}}) {
    const Outcome outcome = served.run(adapter);
    EXPECT_EQ(outcome.logprobs, alone(seed).logprobs);
    EXPECT_EQ(cached_tokens(outcome), cached);
  }
  EXPECT_EQ(served.run(served.write("a", 3)).logprobs, alone(3).logprobs);
}

TEST(Adapters, FailAloneWhenTheirFilesHaveChanged) {
  AdaptedEngine served({.adapter_slots = 1});
  const SharedAdapter changed = served.write("a", 1), deleted = served.write("b", 2),
                      twin = served.write("twin", 2);
  const SharedAdapter unread = served.write("unread", 4);
  for (const SharedAdapter& adapter : {changed, deleted}) adapter->digest();
  served.write("a", 3);
  std::filesystem::remove(deleted->weights());
  std::filesystem::rename(served.write("new", 5)->weights(), unread->weights());

  EXPECT_FAILS(served.submit(unread), "has changed since it was loaded");
  for (const SharedAdapter& adapter : {changed, deleted, twin, SharedAdapter()}) served.submit(adapter);
  EXPECT_THAT(served.await(0).failure, HasSubstr("adapter a has changed"));
  EXPECT_THAT(served.await(1).failure, HasSubstr("No such file"));
  EXPECT_EQ(served.await(2).logprobs, alone(2).logprobs);
  EXPECT_EQ(served.await(3).logprobs, alone(0).logprobs);
}

TEST(Adapters, YieldTheirSlotToAHigherLane) {
  AdaptedEngine served({.adapter_slots = 1});
  const RequestId slow = served.submit(served.write("a", 1), 60, Lane::kBackground);
  while (served.outcomes[slow].tokens.size() < 5) served.step();
  EXPECT_EQ(served.run(served.write("b", 2)).logprobs, alone(2).logprobs);
  EXPECT_EQ(served.outcomes[slow].tokens.size(), 5);
  EXPECT_EQ(served.await(slow).logprobs, alone(1, 60).logprobs);
}

TEST(Adapters, HoldNobodyUpWhileTheyWaitAndMayBeCancelled) {
  AdaptedEngine served({.adapter_slots = 1});
  const SharedAdapter a = served.write("a", 1), b = served.write("b", 2);
  const RequestId holder = served.submit(a, 400), waiter = served.submit(b);
  while (served.outcomes[holder].tokens.empty()) served.step();
  EXPECT_EQ(served.run(nullptr).tokens.size(), 12);
  const AdapterLoad load = served.engine.load().adapters;
  EXPECT_EQ(load.running, std::vector{a->digest()});
  EXPECT_EQ(load.waiting, std::vector{b->digest()});
  for (const RequestId id : {waiter, holder}) served.engine.cancel(id);
  served.step();
  EXPECT_TRUE(served.engine.idle());
}

TEST(Adapters, StayWithinTheirMemory) {
  const AdaptedEngine sizer;
  const int64_t each = fit_adapter(*sizer.write("a", 1), sizer.model->info());
  AdaptedEngine served({.adapter_bytes = 2 * each});
  EXPECT_FAILS(served.submit(served.write("large", 9, 32)), "see --lora-memory");
  for (int seed = 1; seed <= 4; ++seed) served.submit(served.write(std::to_string(seed), seed));
  while (!served.engine.idle()) {
    served.step();
    ASSERT_LE(served.engine.load().adapters.bytes, 2 * each);
  }
  EXPECT_EQ(served.outcomes[3].logprobs, alone(4).logprobs);
}

// Popular adapters are never out of use, so only closing their slots lets the rare ones in.
TEST(AdapterSlots, StarveNobody) {
  constexpr int kLongest = 12;
  for (const int64_t limit : {1000, 7}) {
    AdapterSlots slots(3, limit);
    std::mt19937 random(1);
    std::map<RequestId, int> left;
    int64_t rare_served = 0;
    for (RequestId step = 0; step < 3000; ++step) {
      const bool is_rare = step % 50 == 49;
      const uint64_t adapter = is_rare ? 3 + random() % 20 : random() % 3;
      const Lane lane = step % 500 == 49 ? Lane::kBatch : Lane::kInteractive;
      slots.add(step, adapter, is_rare ? 1 + adapter % 5 : 2, lane);
      left[step] = kLongest / 2 + static_cast<int>(random() % (kLongest / 2));
      for (const RequestId id : slots.assign().loading) slots.set_filled(slots.users().at(id).slot);
      ASSERT_LE(slots.used_bytes(), limit);
      for (const auto& [id, user] : std::map(slots.users())) {
        ASSERT_LE(user.steps_waited, (user.lane == Lane::kBatch ? 256 : 0) + 6 * kLongest) << id;
        if (!slots.is_filled(user.slot) || --left[id] > 0) continue;
        rare_served += user.adapter >= 3 ? 1 : 0;
        slots.remove(id);
      }
    }
    EXPECT_GE(rare_served, 58);
  }
}

}  // namespace
}  // namespace turing
