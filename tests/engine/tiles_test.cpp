#include "engine/fake_engine.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::Each;

constexpr StepLimits kTileLimits{.rows = 32, .sequences = 4, .outputs = 8, .context = 128};

struct SeeingEngine : FakeEngine {
  explicit SeeingEngine(bool both_ways = false, int pages = 16)
      : FakeEngine(kTileLimits, pages, {}, Task::kGenerate,
                   VisionInfo{.token_pixels = 1, .most_tokens = 24, .sees_both_ways = both_ways}) {}

  int64_t encoded() const { return engine.load().encoded_tiles; }
};

std::shared_ptr<const Tile> tile_of(uint8_t shade, int width = 5, int height = 4) {
  return std::make_shared<Tile>(
      Tile{{width, height, std::vector<uint8_t>(3 * width * height, shade)}, {shade}});
}

// Three words, a tile of 20 tokens for each shade, and then the question.
Request asking(const std::vector<uint8_t>& shades, Token question = 9) {
  Request request{.prompt = {1, 2, 3}, .sampling = {.temperature = 0}, .max_tokens = 6};
  for (const uint8_t shade : shades) {
    request.tiles.push_back({static_cast<int>(request.prompt.size()), tile_of(shade)});
    request.prompt.resize(request.prompt.size() + 20, 7);
  }
  request.prompt.push_back(question);
  return request;
}

int cached(const Outcome& outcome) { return outcome.finished ? outcome.finished->usage.cached_tokens : -1; }

TEST(Tiles, ASecondQuestionResumesAfterTheImage) {
  SeeingEngine fake;
  fake.run(asking({1, 2}));
  const Outcome second = fake.run(asking({1, 2}, 10));
  EXPECT_EQ(fake.encoded(), 2);
  EXPECT_EQ(cached(second), 43);
  EXPECT_EQ(second.tokens, SeeingEngine().run(asking({1, 2}, 10)).tokens);
}

TEST(Tiles, AnotherImageUnderTheSameTokensSharesOnlyTheWordsBeforeIt) {
  SeeingEngine fake;
  const Outcome first = fake.run(asking({1})), second = fake.run(asking({2}));
  EXPECT_EQ(cached(second), 3);
  EXPECT_NE(first.tokens, second.tokens);
}

TEST(Tiles, AreEncodedOnceWhereverTheyStand) {
  SeeingEngine fake;
  fake.engine.submit(asking({1, 2, 1}));
  const RequestId swapped = fake.engine.submit(asking({2, 1}));
  fake.drain();
  EXPECT_EQ(fake.encoded(), 2);
  EXPECT_EQ(fake.outcomes[swapped].tokens, SeeingEngine().run(asking({2, 1})).tokens);
}

TEST(Tiles, AreNotSharedBetweenScopesOrWithoutTheCache) {
  SeeingEngine fake;
  Request request = asking({1});
  fake.run(request);
  request.cache_scope = "another tenant";
  fake.run(request);
  request.use_cache = false;
  fake.run(request);
  EXPECT_EQ(fake.encoded(), 3);
}

TEST(Tiles, EncodingKeepsAStreamWithinItsPace) {
  SeeingEngine fake;
  fake.engine.submit({.prompt = {4}, .max_tokens = 120});
  for (int step = 0; step < 4; ++step) fake.step();
  const double plain = fake.model.now / 4;
  const RequestId id = fake.engine.submit(asking({1, 2}));
  while (!fake.outcomes[id].over()) {
    const double start = fake.model.now;
    const size_t streamed = fake.outcomes[0].tokens.size();
    fake.step();
    ASSERT_EQ(fake.outcomes[0].tokens.size(), streamed + 1);
    EXPECT_LT(fake.model.now - start, 4 * plain);
  }
  EXPECT_GT(fake.model.now, 2 * FakeEncoder::kSeconds);
  EXPECT_EQ(fake.outcomes[id].tokens, SeeingEngine().run(asking({1, 2})).tokens);
}

TEST(Tiles, OfAShortPromptDoNotWaitForAllOfALongOnes) {
  SeeingEngine fake;
  fake.engine.submit(asking({1, 2, 3, 4, 5}));
  const RequestId id = fake.engine.submit(asking({6}));
  while (!fake.outcomes[id].over()) fake.step();
  EXPECT_LE(fake.encoded(), 2);
}

TEST(Tiles, ARequestThatLeavesTakesItsHalfEncodedTileAlong) {
  SeeingEngine fake;
  Request request = asking({1});
  const std::weak_ptr<const Tile> tile = request.tiles[0].tile;
  const RequestId id = fake.engine.submit(std::move(request));
  fake.step();
  fake.engine.cancel(id);
  EXPECT_TRUE(tile.expired());
  EXPECT_EQ(fake.run(asking({2})).tokens, SeeingEngine().run(asking({2})).tokens);
  EXPECT_EQ(fake.encoded(), 1);
}

TEST(Tiles, ThatSeeBothWaysAreNeverCut) {
  SeeingEngine fake(true);
  fake.model.seconds = [](const Batch& batch) {
    for (const auto [first_row, row_count, first_page] : batch.sequences) {
      EXPECT_THAT(batch.horizons.subspan(first_row, row_count),
                  Each(testing::Le(batch.positions[first_row + row_count - 1])));
    }
    return 1 + batch.rows();  // no allowance holds a tile
  };
  fake.engine.submit({.prompt = {4}, .max_tokens = 120});
  Request request = asking({1, 2, 3});
  request.lane = Lane::kBatch;
  EXPECT_EQ(fake.run(request).tokens, SeeingEngine(true).run(asking({1, 2, 3})).tokens);
}

TEST(Tiles, SurvivePreemption) {
  const auto lengthened = [](uint8_t shade) {
    Request request = asking({shade});
    request.max_tokens = 90;
    return request;
  };
  FakeEngine fake(kTileLimits, 5, {.expected_reply_tokens = 0}, Task::kGenerate,
                  VisionInfo{.token_pixels = 1, .most_tokens = 24});
  for (const uint8_t shade : {0, 1, 2}) fake.engine.submit(lengthened(shade));
  fake.drain();
  EXPECT_GT(fake.engine.load().preemptions, 0);
  for (const uint8_t shade : {0, 1, 2})
    EXPECT_EQ(fake.outcomes[shade].tokens, SeeingEngine().run(lengthened(shade)).tokens);
}

TEST(Tiles, ThatDoNotFitAreRefused) {
  SeeingEngine fake;
  const auto submit = [&](std::vector<PlacedTile> tiles) {
    fake.engine.submit({.prompt = std::vector<Token>(50, 1), .tiles = std::move(tiles)});
  };
  EXPECT_FAILS(submit({{31, tile_of(1)}}), "position 31 overlaps");
  EXPECT_FAILS(submit({{0, tile_of(1)}, {19, tile_of(2)}}), "position 19 overlaps");
  EXPECT_FAILS(submit({{0, tile_of(1, 5, 5)}}), "25 tokens; the limit is 24");
  EXPECT_FAILS(submit({{0, tile_of(1, 0, 5)}}), "0 by 5 pixels");
  EXPECT_FAILS(FakeEngine().engine.submit(asking({1})), "does not read images");
}

}  // namespace
}  // namespace turing
