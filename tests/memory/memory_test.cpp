#include <numeric>

#include "memory/budget.hpp"
#include "memory/page_pool.hpp"
#include "memory/prefix_cache.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::ElementsAre;

std::vector<Token> counting(Token first, int count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

void keep(PrefixCache& cache, PagePool& pool, const std::vector<Token>& tokens) {
  PageTable table;
  pool.grow(table, pages_for(std::ssize(tokens)));
  cache.keep(tokens, table);
}

TEST(PagePool, HandsOutTheLowestFreePageFirst) {
  PagePool pool(10);
  PageTable first, second, third;
  pool.grow(first, 3);
  pool.grow(second, 2);
  pool.shrink(second, 1);
  pool.shrink(first, 1);
  EXPECT_EQ(pool.free(), 8);
  pool.grow(third, 4);
  EXPECT_THAT(third, ElementsAre(1, 2, 4, 5));
  pool.shrink(third, 0);
  EXPECT_EQ(pool.used(), 2);
  EXPECT_EQ(pool.peak(), 6);
}

TEST(PrefixCache, HandsOverTheLongestPrefixAndFreesTheRest) {
  PagePool pool(10);
  PrefixCache cache(pool, 4);
  keep(cache, pool, counting(0, 10));
  keep(cache, pool, counting(0, 100));
  std::vector<Token> tokens = counting(0, 90);
  tokens[40] = 999;
  PageTable table;
  EXPECT_EQ(cache.take(counting(1, 90), table), 0);
  EXPECT_EQ(cache.take(tokens, table), 40);
  EXPECT_THAT(table, ElementsAre(1, 2));
  EXPECT_EQ(cache.pages(), 1);
  EXPECT_EQ(pool.used(), 3);
}

TEST(PrefixCache, GivesWayFromTheEndOfItsOldestEntry) {
  PagePool pool(6);
  PrefixCache cache(pool, 4);
  keep(cache, pool, counting(0, 100));
  keep(cache, pool, counting(500, 64));
  cache.make_room(2);
  EXPECT_EQ(pool.free(), 2);
  PageTable older, newer;
  EXPECT_EQ(cache.take(counting(0, 100), older), 64);
  EXPECT_EQ(cache.take(counting(500, 64), newer), 64);
}

TEST(PrefixCache, KeepsOnlyItsNewestEntries) {
  PagePool pool(6);
  PrefixCache cache(pool, 2);
  for (const Token first : {0, 100, 200}) keep(cache, pool, counting(first, 5));
  EXPECT_EQ(pool.used(), 2);
  PageTable table;
  EXPECT_EQ(cache.take(counting(0, 5), table), 0);
  EXPECT_EQ(cache.take(counting(100, 5), table), 5);
}

constexpr int64_t kMegabyte = 1'000'000;

MemoryDemand demand(int context, int sequences = 1) {
  return {1000 * kMegabyte, kMegabyte, 8192, context, sequences};
}

TEST(Budget, GivesEachSequenceTheModelsContextWhenItFits) {
  const CachePlan plan = plan_cache(demand(0, 4), 9000 * kMegabyte);
  EXPECT_EQ(plan.context, 8192);
  EXPECT_EQ(plan.pages, 4 * 256);
}

TEST(Budget, SharesPagesBeforeItShortensTheContext) {
  const CachePlan shared = plan_cache(demand(0, 4), 1500 * kMegabyte);
  EXPECT_EQ(shared.context, 8192);
  EXPECT_EQ(shared.pages, 300);
  const CachePlan shortened = plan_cache(demand(0, 4), 1300 * kMegabyte);
  EXPECT_EQ(shortened.context, 3200);
  EXPECT_EQ(shortened.pages, 100);
}

TEST(Budget, HonoursOrRefusesAContextThatWasAskedFor) {
  EXPECT_EQ(plan_cache(demand(100), 1300 * kMegabyte).context, 100);
  EXPECT_EQ(plan_cache(demand(100), 1300 * kMegabyte).pages, 4);
  EXPECT_FAILS(plan_cache(demand(4096), 1300 * kMegabyte), "128 MB for a context of 4096 tokens");
  EXPECT_FAILS(plan_cache(demand(8193), 9000 * kMegabyte), "8193 tokens is more than the model's 8192");
}

TEST(Budget, RefusesWeightsThatDoNotFit) {
  EXPECT_FAILS(plan_cache(demand(0), 900 * kMegabyte), "1.00 GB of weights");
  EXPECT_FAILS(plan_cache(demand(0), 900 * kMegabyte), "900 MB is free");
}

}  // namespace
}  // namespace turing
