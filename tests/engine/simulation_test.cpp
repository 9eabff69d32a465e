#include <gmock/gmock.h>

#include <random>
#include <set>

#include "engine/scheduling/scheduler.hpp"

namespace turing {
namespace {

// Random arrivals, cancellations and allowances, against a cache in which a slot holds a hash of every
// token up to it, as keys and values depend on all of those.
class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        limits_{.rows = 6 + below(60),
                .sequences = 1 + below(6),
                .outputs = 6 + below(9),
                .context = 40 + below(160)},
        pages_(pages_for(limits_.context) + below(16)),
        scheduler_(limits_, pages_, {.row = 100},
                   {.expected_reply_tokens = below(2) * 20, .cached_pages = below(20)}),
        cache_(pages_ * kPageTokens) {}

  void run() {
    for (int step = 0; (step < 200 || !live_.empty()) && !testing::Test::HasFailure(); ++step) {
      ASSERT_LT(step, 20'000) << "a sequence starves";
      while (step < 200 && below(7) == 0) arrive();
      if (!live_.empty() && below(30) == 0) remove(std::next(live_.begin(), below(std::ssize(live_)))->first);
      if (scheduler_.crowded() && below(2) == 0) shed();
      const StepPlan plan = scheduler_.plan([&](int) { return below(4) * below(2000); });
      check_limits(plan);
      execute(plan);
    }
    EXPECT_EQ(scheduler_.load().held_pages, 0);
    preemptions += scheduler_.load().preemptions;
  }

  static inline int64_t preemptions = 0, copies = 0, sheds = 0;

 private:
  struct Live {
    Lane lane;
    std::vector<uint64_t> hashes;  // by position
    int next_prediction;
    int last_prediction;
  };

  static uint64_t mix(uint64_t hash, Token token) { return (hash + token + 1) * 6364136223846793005U; }
  int below(int64_t bound) { return static_cast<int>(random_() % bound); }

  void arrive() {
    const int size = 1 + below(limits_.context);
    Request request{.prompt = std::vector<Token>(size),
                    .max_tokens = below(70),
                    .score_prompt = below(5) == 0,
                    .use_cache = below(6) != 0,
                    .cache_scope = below(5) == 0 ? "other" : "",
                    .lane = static_cast<Lane>(below(3))};
    Live live{request.lane,
              {},
              request.score_prompt ? 1 : size,
              std::clamp(size + *request.max_tokens - 1, size, limits_.context)};
    for (Token& token : request.prompt) {
      token = below(60) == 0 ? 1 : 0;  // so that prefixes are often shared
      live.hashes.push_back(mix(live.hashes.empty() ? 0 : live.hashes.back(), token));
    }
    live_[next_id_] = live;
    scheduler_.add(next_id_++, request);
  }

  void remove(RequestId id) {
    scheduler_.remove(id);
    live_.erase(id);
  }

  void shed() {
    const auto running = scheduler_.load().running;
    const auto victim = scheduler_.first_to_shed();
    ASSERT_EQ(victim.has_value(), std::ranges::count(running, 0) < 2);
    if (!victim) return;
    EXPECT_EQ(live_.at(*victim).lane, running[2] > 0 ? Lane::kBackground : Lane::kBatch);
    remove(*victim);
    ++sheds;
  }

  void check_limits(const StepPlan& plan) const {
    EXPECT_EQ(plan.empty(), live_.empty());
    EXPECT_LE(plan.tokens.size(), limits_.rows);
    EXPECT_LE(plan.sequences.size(), limits_.sequences);
    EXPECT_LE(plan.outputs.size(), limits_.outputs);
    std::set<int32_t> written;
    for (const int32_t slot : plan.slots) written.insert(slot / kPageTokens);
    for (const int32_t page : written)
      EXPECT_EQ(std::ranges::count(plan.pages, page), 1) << "a shared page is written";
  }

  void execute(const StepPlan& plan) {
    for (const auto [from, to] : plan.copies) {
      std::copy_n(&cache_.at(from * kPageTokens), kPageTokens, &cache_.at(to * kPageTokens));
      ++copies;
    }
    auto rows = plan.sequences.begin();
    for (size_t output = 0, row = 0; row < plan.tokens.size(); ++row) {
      if (static_cast<int>(row) == rows->first_row + rows->row_count) ++rows;
      const auto stored = [&](int position) {
        return cache_.at(plan.pages.at(rows->first_page + position / kPageTokens) * kPageTokens +
                         position % kPageTokens);
      };
      const int position = plan.positions[row];
      cache_.at(plan.slots[row]) = mix(position == 0 ? 0 : stored(position - 1), plan.tokens[row]);
      if (output == plan.outputs.size() || plan.outputs[output] != static_cast<int>(row)) continue;
      const auto [id, predicted] = plan.predictions[output++];
      Live& live = live_.at(id);
      ASSERT_EQ(predicted, live.next_prediction++);
      ASSERT_EQ(predicted, position + 1);
      for (int past = 0; past < predicted; ++past) ASSERT_EQ(stored(past), live.hashes[past]);
    }
    for (const auto [id, predicted] : plan.predictions) {
      Live& live = live_.at(id);
      if (predicted == live.last_prediction) {
        remove(id);
      } else if (predicted == std::ssize(live.hashes)) {
        const Token token = below(20) == 0 ? 1 : 0;
        live.hashes.push_back(mix(live.hashes.back(), token));
        scheduler_.extend(id, token);
      }
    }
  }

  std::mt19937 random_;
  StepLimits limits_;
  int pages_;
  Scheduler scheduler_;
  std::vector<uint64_t> cache_;
  RequestId next_id_ = 0;
  std::map<RequestId, Live> live_;
};

TEST(Simulation, EverySequenceFinishesOnItsOwnTokensAndEveryPageComesBack) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed).run();
  }
  EXPECT_GT(std::min({Simulation::preemptions, Simulation::copies, Simulation::sheds}), 20);
}

}  // namespace
}  // namespace turing
