#include "compute/expert_cache.hpp"

#include <gtest/gtest.h>

#include <map>

namespace turing {
namespace {

constexpr int kExperts = 16;

class Cache : public testing::Test {
 protected:
  void start(int layers, int slots) {
    for (int layer = 0; layer < layers; ++layer) cache_.add_layer(kExperts);
    cache_.resize(slots, [](int, int) { FAIL(); });
  }

  // Each of `experts` is chosen by one of the rows.
  void step(const std::vector<int>& experts, int rows = 1) {
    std::vector<int> counts(kExperts);
    for (const int expert : experts) ++counts[expert];
    for (int layer = 0; layer < cache_.layers(); ++layer) {
      cache_.look_up(layer, counts, rows, rows == 1);
      for (const int expert : experts) {
        const int slot = cache_.slot_of(layer, expert);
        cache_.unpin(slot != ExpertCache::kNowhere ? slot : cache_.admit(layer, expert));
      }
    }
  }

  int64_t hits_of(const std::vector<int>& experts) {
    const int64_t before = cache_.decoding().hits;
    step(experts);
    return cache_.decoding().hits - before;
  }

  ExpertCache cache_;
};

// LRU would never hit.
TEST_F(Cache, SmallerThanOneTokensExpertsStillHits) {
  start(10, 20);
  for (int token = 0; token < 5; ++token) step({0, 1, 2, 3});
  EXPECT_GE(hits_of({0, 1, 2, 3}), 16);
}

TEST_F(Cache, KeepsWhatRepliesUseThroughAPromptThatUsesAll) {
  start(4, 12);
  for (int token = 0; token < 30; ++token) step({5, 9});
  for (int chunk = 0; chunk < 8; ++chunk) step({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, 512);
  EXPECT_EQ(cache_.prefilling().total(), 8 * 4 * kExperts);
  EXPECT_EQ(hits_of({5, 9}), 8);
}

TEST_F(Cache, FollowsAChangeOfSubject) {
  start(4, 9);
  for (int token = 0; token < 200; ++token) step({0, 1});
  for (int token = 0; token < 40; ++token) step({2, 3});
  EXPECT_EQ(hits_of({2, 3}), 8);
}

TEST_F(Cache, ShrinksToItsBestAndSaysWhereTheyGo) {
  start(1, 8);
  step({0, 1, 2, 3, 4, 5, 6, 7});
  for (int token = 0; token < 5; ++token) step({1, 6, 7});
  std::map<int, int> moves;
  cache_.resize(3, [&](int from, int to) { moves[from] = to; });
  EXPECT_EQ(moves, (std::map<int, int>{{6, cache_.slot_of(0, 6)}, {7, cache_.slot_of(0, 7)}}));
  EXPECT_EQ(hits_of({1, 6, 7}), 3);
}

TEST_F(Cache, CountsAGuessApartAndOnlyOnce) {
  start(1, 4);
  cache_.admit(0, 3, true);
  step({3, 4});
  step({3});
  EXPECT_EQ(cache_.decoding().prefetched, 1);
  EXPECT_EQ(cache_.decoding().misses, 1);
  EXPECT_EQ(cache_.decoding().hits, 1);
}

TEST_F(Cache, NeverTakesAPinnedSlot) {
  start(1, 2);
  for (int token = 0; token < 9; ++token) step({0});
  cache_.pin(cache_.admit(0, 1));
  cache_.admit(0, 2);
  EXPECT_NE(cache_.slot_of(0, 1), ExpertCache::kNowhere);
  EXPECT_EQ(cache_.slot_of(0, 0), ExpertCache::kNowhere);
}

}  // namespace
}  // namespace turing
