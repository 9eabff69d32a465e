#include "engine/scheduler.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace turing {
namespace {

using testing::ElementsAre;

std::vector<int> row_counts(const StepPlan& plan) {
  std::vector<int> counts;
  counts.reserve(plan.sequences.size());
  for (const SequenceRows& sequence : plan.sequences) counts.push_back(sequence.row_count);
  return counts;
}

TEST(Scheduler, ALongPromptRidesInChunksBesideDecoding) {
  Scheduler scheduler({.rows = 512, .sequences = 4, .outputs = 4, .context = 2048}, 128);
  scheduler.add(0, {1, 2, 3}, 2, false);
  EXPECT_THAT(row_counts(scheduler.plan()), ElementsAre(3));
  scheduler.add(1, std::vector<Token>(1100), 1099, false);
  for (const int rows : {511, 511, 78}) {
    scheduler.extend(0, 4);
    const StepPlan plan = scheduler.plan();
    EXPECT_THAT(row_counts(plan), ElementsAre(1, rows));
    EXPECT_EQ(plan.outputs, (rows == 78 ? std::vector{0, 78} : std::vector{0}));
  }
}

TEST(Scheduler, TheYoungestGivesWayWhenPagesRunOut) {
  Scheduler scheduler({.rows = 512, .sequences = 4, .outputs = 4, .context = 64}, 2);
  for (const RequestId id : {0, 1}) scheduler.add(id, std::vector<Token>(32), 31, false);
  EXPECT_THAT(row_counts(scheduler.plan()), ElementsAre(32, 32));
  for (const RequestId id : {0, 1}) scheduler.extend(id, 5);
  EXPECT_THAT(row_counts(scheduler.plan()), ElementsAre(1));
  scheduler.remove(0);
  const StepPlan plan = scheduler.plan();
  EXPECT_THAT(row_counts(plan), ElementsAre(33));
  EXPECT_THAT(plan.outputs, ElementsAre(32));
}

// Random arrivals and cancellations against a cache that stores tokens instead of keys and values.
class Simulation {
 public:
  explicit Simulation(int seed)
      : random_(seed),
        limits_{.rows = 6 + below(60),
                .sequences = 1 + below(6),
                .outputs = 6 + below(9),
                .context = 40 + below(120)},
        pages_(pages_for(limits_.context) + below(8)),
        scheduler_(limits_, pages_),
        cache_(pages_ * kPageTokens, -1) {}

  void run() {
    for (int step = 0; (step < 150 || !live_.empty()) && !testing::Test::HasFailure(); ++step) {
      if (step < 150 && below(8) == 0) arrive(step);
      if (!live_.empty() && below(40) == 0) remove(std::next(live_.begin(), below(std::ssize(live_)))->first);
      const StepPlan plan = scheduler_.plan();
      check_limits(plan);
      check_progress(plan);
      execute(plan);
    }
    EXPECT_EQ(scheduler_.held_pages(), 0);
    // Cached pages all give way, too.
    scheduler_.add(-1, std::vector<Token>(pages_ * kPageTokens), pages_ * kPageTokens - 1, false);
    EXPECT_FALSE(scheduler_.plan().empty());
    scheduler_.remove(-1);
    EXPECT_EQ(scheduler_.pool().free(), pages_);
  }

 private:
  struct Live {
    std::vector<Token> tokens;
    int next_prediction;
    int last_prediction;
  };

  int below(int64_t bound) { return static_cast<int>(random_() % bound); }

  void arrive(RequestId id) {
    std::vector<Token> prompt(1 + below(limits_.context));
    for (Token& token : prompt) token = below(30) == 0 ? 1 : 0;  // so that prefixes are often shared
    const int size = static_cast<int>(prompt.size());
    const int first_output = below(4) == 0 ? 0 : size - 1;
    live_[id] = {prompt, first_output + 1, std::min(size + below(50), limits_.context)};
    scheduler_.add(id, prompt, first_output, below(4) != 0);
  }

  void remove(RequestId id) {
    scheduler_.remove(id);
    live_.erase(id);
  }

  void check_limits(const StepPlan& plan) const {
    EXPECT_LE(plan.tokens.size(), limits_.rows);
    EXPECT_LE(plan.sequences.size(), limits_.sequences);
    EXPECT_LE(plan.outputs.size(), limits_.outputs);
    EXPECT_EQ(std::set(plan.pages.begin(), plan.pages.end()).size(), plan.pages.size()) << "a page is shared";
  }

  // The oldest sequence leads every step and never goes back, so each in its turn finishes.
  void check_progress(const StepPlan& plan) {
    ASSERT_EQ(plan.empty(), live_.empty());
    if (plan.empty()) return;
    const auto& [id, oldest] = *live_.begin();
    const int rows = plan.sequences[0].row_count;
    EXPECT_TRUE(std::equal(plan.tokens.begin(), plan.tokens.begin() + rows,
                           oldest.tokens.begin() + plan.positions[0]));
    const std::pair progress{id, plan.positions[rows - 1]};
    EXPECT_GT(progress, progress_);
    progress_ = progress;
  }

  void execute(const StepPlan& plan) {
    for (size_t row = 0; row < plan.tokens.size(); ++row) cache_.at(plan.slots[row]) = plan.tokens[row];
    auto rows = plan.sequences.begin();
    for (size_t output = 0; output < plan.outputs.size(); ++output) {
      while (plan.outputs[output] >= rows->first_row + rows->row_count) ++rows;
      const auto [id, position] = plan.predictions[output];
      Live& live = live_.at(id);
      ASSERT_EQ(position, live.next_prediction++);
      ASSERT_EQ(position, plan.positions[plan.outputs[output]] + 1);
      for (int past = 0; past < position; ++past) {
        const int page = plan.pages.at(rows->first_page + past / kPageTokens);
        ASSERT_EQ(cache_[page * kPageTokens + past % kPageTokens], live.tokens[past]);
      }
      if (position == live.last_prediction) {
        remove(id);
      } else if (position == std::ssize(live.tokens)) {
        scheduler_.extend(id, live.tokens.emplace_back(below(1000)));
      }
    }
  }

  std::mt19937 random_;
  StepLimits limits_;
  int pages_;
  Scheduler scheduler_;
  std::vector<Token> cache_;
  std::map<RequestId, Live> live_;
  std::pair<RequestId, int> progress_{-1, 0};
};

TEST(Scheduler, EverySequenceFinishesOnItsOwnTokensAndEveryPageComesBack) {
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Simulation(seed).run();
  }
}

}  // namespace
}  // namespace turing
