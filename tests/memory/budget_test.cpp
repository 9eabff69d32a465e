#include "memory/budget.hpp"

#include "memory/window_cache.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

constexpr int64_t kMegabyte = 1'000'000;

MemoryDemand demand(int context, int sequences = 1) {
  return {1000 * kMegabyte, kMegabyte, 8192, context, sequences};
}

TEST(Budget, GivesEachSequenceTheModelsContextWhenItFits) {
  const CachePlan plan = plan_cache(demand(0, 4), 9000 * kMegabyte);
  EXPECT_EQ(plan.context, 8192);
  EXPECT_EQ(plan.pages.full, 4 * 256);
}

TEST(Budget, SharesPagesBeforeItShortensTheContext) {
  const CachePlan shared = plan_cache(demand(0, 4), 1500 * kMegabyte);
  EXPECT_EQ(shared.context, 8192);
  EXPECT_EQ(shared.pages.full, 300);
  const CachePlan shortened = plan_cache(demand(0, 4), 1300 * kMegabyte);
  EXPECT_EQ(shortened.context, 3200);
  EXPECT_EQ(shortened.pages.full, 100);
}

TEST(Budget, HonoursOrRefusesAContextThatWasAskedFor) {
  EXPECT_EQ(plan_cache(demand(100), 1300 * kMegabyte).context, 100);
  EXPECT_EQ(plan_cache(demand(100), 1300 * kMegabyte).pages.full, 4);
  EXPECT_FAILS(plan_cache(demand(4096), 1300 * kMegabyte), "122 MiB for a context of 4096 tokens");
  EXPECT_FAILS(plan_cache(demand(8193), 9000 * kMegabyte), "8193 tokens is more than the model's 8192");
}

TEST(Budget, TakesItsShareButHoldsAUsefulOrGivenContext) {
  MemoryDemand sharing = demand(0, 16);
  sharing.cache_share = 0.25;
  EXPECT_EQ(plan_cache(sharing, 5200 * kMegabyte).pages.full, 1000);
  EXPECT_EQ(plan_cache(sharing, 2000 * kMegabyte).context, 200 * 32);
  EXPECT_EQ(plan_cache(sharing, 1600 * kMegabyte).context, 4096);
  sharing.context = 8192;
  EXPECT_EQ(plan_cache(sharing, 1600 * kMegabyte).pages.full, 256);
}

TEST(Budget, SucceedsFromItsLeastBytesOn) {
  for (const int context : {0, 1000}) {
    const int64_t least = least_bytes(demand(context));
    EXPECT_EQ(bytes_with(demand(context), plan_cache(demand(context), least).pages), least);
    EXPECT_THROW(plan_cache(demand(context), least - 1), OutOfMemory);
  }
}

// Five layers in six have a window of 1,024 tokens, as in Gemma 3.
TEST(Budget, CountsOnlyTheWindowOfLayersThatHaveOne) {
  const int reach = window_reach(1024, 512);
  MemoryDemand gemma{.weight_bytes = 1000 * kMegabyte,
                     .page_bytes = 6 * kMegabyte,
                     .model_context = 131072,
                     .window_page_bytes = 5 * kMegabyte,
                     .window_reach = reach};
  EXPECT_LT(cache_bytes(gemma, pages_for_context(gemma, 131072)), 4096 * gemma.page_bytes / 5);
  gemma.sequences = 8;
  const int64_t one = cache_bytes(gemma, pages_for_context(gemma, 131072));
  const CachePlan plan = plan_cache(gemma, bytes_with(gemma, 0) + one + 60 * kMegabyte);
  EXPECT_EQ(plan.context, 131072);
  EXPECT_EQ(plan.pages.full, 4096 + 10);
  EXPECT_EQ(plan.pages.windowed, 5 * reach + 10);
  EXPECT_EQ(plan_cache(gemma, bytes_with(gemma, 0) + one - kMegabyte).context, 131072 - kPageTokens);

  gemma.context = 1024;
  EXPECT_EQ(plan_cache(gemma, 9000 * kMegabyte).pages.windowed, 0) << "nothing falls behind the window";

  MemoryDemand mistral = gemma;
  mistral.context = 0;
  mistral.window_page_bytes = mistral.page_bytes;
  EXPECT_EQ(plan_cache(mistral, bytes_with(mistral, {0, 5 * reach})).context, 131072);
}

TEST(Budget, SpendsLittleOnTheExactPagesOfACodedCache) {
  const MemoryDemand exact{
      .weight_bytes = 1000 * kMegabyte, .page_bytes = 4 * kMegabyte, .model_context = 8192, .sequences = 32};
  MemoryDemand coded = exact;
  coded.page_bytes += kMegabyte;
  coded.window_page_bytes = exact.page_bytes;
  coded.window_reach = window_reach(32, 512, true);
  coded.window_rest = window_reach(32, 32, true);
  const int64_t free = bytes_with(exact, 2000);
  const PageCounts pages = plan_cache(coded, free).pages;
  EXPECT_GT(pages.full, 2.4 * plan_cache(exact, free).pages.full);
  EXPECT_GE(pages.windowed, coded.window_reach + coded.sequences * coded.window_rest);
  EXPECT_LT(pages.windowed, pages.full / 12);
  EXPECT_LE(bytes_with(coded, pages), free);
  const auto least = [](const MemoryDemand& one) { return cache_bytes(one, pages_for_context(one, 4096)); };
  EXPECT_LT(least(coded), 0.6 * least(exact));
}

MemoryDemand recurrent(int context, int sequences) {
  MemoryDemand hybrid = demand(context, sequences);
  hybrid.state_bytes = 75 * kMegabyte;
  return hybrid;
}

TEST(Budget, GivesRecurrentStateSlotsForSequencesAndSnapshots) {
  MemoryDemand hybrid = recurrent(0, 4);
  EXPECT_EQ(plan_cache(hybrid, 9000 * kMegabyte).pages.full, 4 * 256);
  EXPECT_EQ(plan_cache(hybrid, 9000 * kMegabyte).pages.states, 16);
  EXPECT_EQ(plan_cache(hybrid, 3000 * kMegabyte).pages.states, 10) << "and what pages leave";
  hybrid.keeps_snapshots = false;
  EXPECT_EQ(plan_cache(hybrid, 9000 * kMegabyte).pages.states, 4);
  EXPECT_EQ(plan_cache(demand(0, 4), 9000 * kMegabyte).pages.states, 0);
}

TEST(Budget, PutsASecondSlotBetweenAUsefulContextAndALongerOne) {
  const MemoryDemand hybrid = recurrent(0, 16);
  const CachePlan one = plan_cache(hybrid, bytes_with(hybrid, {128, 0, 2}) - 1);
  EXPECT_EQ(one.pages.states, 1);
  EXPECT_GT(one.context, 4096);
  const CachePlan two = plan_cache(hybrid, bytes_with(hybrid, {128, 0, 2}));
  EXPECT_EQ(two.pages.states, 2);
  EXPECT_EQ(two.context, 4096);
}

TEST(Budget, NeedsOneSlotAndNeverPlansMoreThanIsFree) {
  for (const int context : {0, 1000}) {
    MemoryDemand hybrid = recurrent(context, 16);
    const int64_t least = least_bytes(hybrid);
    EXPECT_EQ(least, least_bytes(demand(context, 16)) + hybrid.state_bytes);
    for (int64_t free = least; free < 12'000 * kMegabyte; free += 37 * kMegabyte) {
      hybrid.cache_share = free / kMegabyte % 2 == 0 ? 1 : 0.25;
      const CachePlan plan = plan_cache(hybrid, free);
      ASSERT_LE(bytes_with(hybrid, plan.pages), free);
      ASSERT_GE(plan.pages.states, 1);
      ASSERT_GE(plan.context, std::max(context, 256));
    }
  }
}

TEST(Budget, RefusesWeightsThatDoNotFit) {
  EXPECT_FAILS(plan_cache(demand(0), 900 * kMegabyte), "954 MiB of weights");
  EXPECT_FAILS(plan_cache(demand(0), 900 * kMegabyte), "858 MiB is free");
}

}  // namespace
}  // namespace turing
