#include <gmock/gmock.h>

#include <numeric>

#include "compute/cpu/cpu_backend.hpp"
#include "engine/fake_engine.hpp"
#include "engine/parcels/transfer.hpp"
#include "engine/prefiller.hpp"
#include "models/transfer_map.hpp"
#include "support/errors.hpp"
#include "support/random_weights.hpp"
#include "support/temporary_folder.hpp"
#include "support/tiny_model.hpp"

namespace turing {
namespace {

using testing::HasSubstr;
using Replies = std::vector<std::vector<float>>;  // the log-probability of each token

constexpr int kContext = 256, kShortest = 40, kHead = 4, kTail = 16;
constexpr TinyModel kSource{.type = ElementType::kQ8_0, .layers = 3, .key_heads = 1, .seed = 1};
constexpr TinyModel kTarget{.type = ElementType::kQ8_0, .layers = 3};

TransferMap random_map() {
  constexpr int kRank = 32, kSourceWidth = 64, kTargetWidth = 128;
  uint32_t seed = 0;
  const auto affine = [&](int rows, int columns) {
    ++seed;
    return TransferMap::Affine{random_matrix(ElementType::kQ8_0, rows, columns, seed),
                               random_floats(rows, seed)};
  };
  TransferMap map{
      .source_layers = 3, .source_width = kSourceWidth, .native_head = kHead, .native_tail = kTail};
  for (const int first : {0, 1}) {
    map.groups.push_back({first, 2, affine(kRank, 4 * kSourceWidth), affine(kRank, kTarget.width).matrix});
    for (int layer = 0; layer <= first; ++layer)
      map.groups.back().layers.push_back({affine(kTargetWidth, kRank), affine(kTargetWidth, kRank)});
  }
  return map;
}

struct Setting {
  TinyModel model = kTarget;
  bool has_source = true;
  int threads = 1;  // 0 for the reference
  int rows = 512;
  int sequences = 1;
  PageCounts pages = 64;
};

class Rig {
 public:
  explicit Rig(const Setting& setting = {})
      : limits_{setting.rows, setting.sequences, setting.sequences, kContext},
        backend_(setting.threads > 0 ? make_cpu_backend(setting.threads) : make_reference_backend()),
        model_(load(setting.model)),
        prefiller(setting.has_source
                      ? std::make_unique<Prefiller>(random_map(), load(kSource), *model_, *backend_, limits_,
                                                    setting.pages, kShortest)
                      : nullptr),
        engine(*model_, *backend_, tokenizer_, limits_, setting.pages, {.expected_reply_tokens = 0},
               [] { return 0.0; }) {
    if (prefiller != nullptr) engine.prefill_with(*prefiller);
  }

  void step() {
    for (const Event& event : engine.step()) outcomes[event.request].hear(event);
  }

  Outcome run(const Request& request) {
    const RequestId id = engine.submit(request);
    while (!engine.idle()) step();
    return outcomes.at(id);
  }

  Replies serve(const std::vector<Request>& requests, int steps_apart = 0) {
    for (const Request& request : requests) {
      engine.submit(request);
      for (int count = 0; count < steps_apart; ++count) step();
    }
    while (!engine.idle()) step();
    Replies replies;
    for (const auto& [id, outcome] : outcomes) replies.push_back(outcome.logprobs);
    return replies;
  }

  int64_t source_tokens() const { return engine.load().source_tokens; }

 private:
  std::unique_ptr<Model> load(const TinyModel& tiny) {
    const TemporaryFolder folder;
    return load_model(*open_checkpoint(folder.write("tiny.gguf", tiny_gguf(tiny).bytes())), *backend_);
  }

  StepLimits limits_;
  FakeTokenizer tokenizer_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;

 public:
  std::unique_ptr<Prefiller> prefiller;
  Engine engine;
  std::map<RequestId, Outcome> outcomes;
};

Request counting_prompt(int tokens, Prefill prefill = Prefill::kAuto, int from = 0) {
  Request request{.prompt = std::vector<Token>(tokens),
                  .sampling = {.seed = 1},
                  .max_tokens = 20,
                  .logprobs = 0,
                  .prefill = prefill};
  std::iota(request.prompt.begin(), request.prompt.end(), from);
  return request;
}

Usage usage_of(const Outcome& outcome) { return outcome.finished.value_or(Finished{}).usage; }

TEST(Transfer, GivesTheSameBitsWhateverTheChunksThreadsCompanyAndCache) {
  std::vector<Request> requests;
  for (int index = 0; index < 10; ++index) {
    requests.push_back(
        counting_prompt(30 + index * 47 % 190, index % 4 == 3 ? Prefill::kExact : Prefill::kAuto, index % 2));
    requests.back().lane = static_cast<Lane>(2 - index % 3);
  }
  std::vector<Request> uncached = requests;
  for (Request& request : uncached) request.use_cache = false;
  for (const int window : {0, 40}) {
    TinyModel model = kTarget;
    model.gemma = window > 0;
    model.window = window;
    const auto pages = [&](int count) { return PageCounts(count, window > 0 ? count : 0); };
    Rig alone({.model = model, .pages = pages(8)});
    const Replies expected = alone.serve(uncached);
    ASSERT_THAT(expected, testing::Each(testing::SizeIs(20)));

    Rig together({.model = model, .threads = 2, .rows = 100, .sequences = 10, .pages = pages(96)});
    Rig cramped({.model = model, .rows = 19, .sequences = 2, .pages = pages(10)});
    Rig crawling({.model = model, .rows = 3, .sequences = 1, .pages = pages(16)});
    EXPECT_EQ(together.serve(requests), expected);
    EXPECT_EQ(cramped.serve(requests, 6), expected);
    EXPECT_EQ(crawling.serve(requests), expected);
    EXPECT_LT(together.source_tokens(), alone.source_tokens());
    EXPECT_GT(cramped.engine.load().preemptions, 0);
  }
}

TEST(Transfer, AgreesWithTheReference) {
  Request request = counting_prompt(70, Prefill::kTransferred);
  request.score_prompt = true;
  request.first_scored = 50;
  request.max_tokens = 0;
  const std::vector<float> expected = Rig({.threads = 0}).run(request).logprobs;
  ASSERT_EQ(expected.size(), 20);
  const auto near = testing::Pointwise(testing::FloatNear(0.3F), expected);
  EXPECT_THAT(Rig().run(request).logprobs, near);
  request.prefill = Prefill::kExact;
  EXPECT_THAT(Rig().run(request).logprobs, testing::Not(near));
}

TEST(Transfer, NeverAnswersAnExactRequestNorIsAnsweredByOne) {
  const Outcome exact = Rig({.has_source = false}).run(counting_prompt(100));
  Rig rig;
  const Outcome transferred = rig.run(counting_prompt(100));
  EXPECT_EQ(usage_of(transferred).given_tokens, 100 - kHead - kTail);
  EXPECT_NE(transferred.logprobs, exact.logprobs);
  EXPECT_EQ(rig.engine.cached_pages().resumable(tree_name("", false), counting_prompt(100).prompt), 0);

  const Outcome afterwards = rig.run(counting_prompt(100, Prefill::kExact));
  EXPECT_EQ(afterwards.logprobs, exact.logprobs);
  EXPECT_EQ(usage_of(afterwards).cached_tokens + usage_of(afterwards).given_tokens, 0);
  EXPECT_EQ(rig.run(counting_prompt(100)).logprobs, transferred.logprobs);
}

TEST(Transfer, LeavesShortAndScoredPromptsToTheModel) {
  Rig rig;
  Request scored = counting_prompt(100);
  scored.score_prompt = true;
  for (const Request& request :
       {counting_prompt(kShortest - 1), scored, counting_prompt(kHead + kTail, Prefill::kTransferred)})
    EXPECT_EQ(rig.run(request).logprobs.size(), request.score_prompt ? 119 : 20);
  EXPECT_EQ(rig.source_tokens(), 0);
  EXPECT_EQ(usage_of(rig.run(counting_prompt(kShortest))).given_tokens, kShortest - kHead - kTail);

  scored.prefill = Prefill::kTransferred;
  EXPECT_FAILS(rig.run(scored), "nothing to transfer");
  EXPECT_FAILS(Rig({.has_source = false}).run(counting_prompt(100, Prefill::kTransferred)), "--prefill-with");
}

TEST(Transfer, ReadsOnlyWhatIsNewOfALaterTurn) {
  Rig rig;
  rig.run(counting_prompt(100));
  EXPECT_EQ(usage_of(rig.run(counting_prompt(150))).cached_tokens, 100 - kTail);
  EXPECT_EQ(rig.source_tokens(), 150 - kTail);
}

TEST(Transfer, TakesOverWhatAnotherEngineOfTheSourceHasWritten) {
  Rig small({.model = kSource, .has_source = false});
  Request request = counting_prompt(100);
  for (const Token token : small.run(request).tokens) request.prompt.push_back(token);
  request.prompt.resize(160, 7);
  const auto recall = [&](int first, int end) {
    return Prefiller::Recalled{first, end,
                               small.engine.cached_pages().recall(
                                   tree_name("", false), std::span(request.prompt).first(end), first)};
  };
  EXPECT_THROW(recall(0, 120), PagesGone);

  const Outcome expected = Rig().run(request);
  Rig rig({.rows = 50});
  request.given = rig.prefiller->offer(request, std::make_shared<std::vector<Prefiller::Recalled>>(
                                                    std::vector{recall(0, 37), recall(45, 119)}));
  EXPECT_EQ(rig.run(request).logprobs, expected.logprobs);
  EXPECT_EQ(rig.source_tokens(), 8 + 160 - kTail - 119);
}

TEST(Transfer, GivesAStreamATokenInEveryStepOfALongPrompt) {
  Rig rig({.rows = 24, .sequences = 2});
  rig.engine.submit(counting_prompt(5));
  rig.step();
  rig.engine.submit(counting_prompt(250));
  for (size_t steps = 2; steps < 20; ++steps) {
    const int64_t before = rig.source_tokens();
    rig.step();
    EXPECT_EQ(rig.outcomes[0].tokens.size(), steps);
    EXPECT_LT(rig.source_tokens() - before, 24);
  }
  EXPECT_GT(rig.source_tokens(), 0);
}

// Hands a model its own keys and values back, from the exact tree.
class Echo final : public Given {
 public:
  explicit Echo(std::vector<Token> base)
      : Given({.tokens = static_cast<int>(base.size()), .name = "echo", .keeps_rest = true}),
        base_(std::move(base)) {}

  void write(CachedPages& own, const Batch& rows) const override {
    own.restore(own.recall(tree_name("", false), std::span(base_).first(rows.positions.back() + 1),
                           rows.positions[0]),
                rows);
  }

 private:
  std::vector<Token> base_;
};

TEST(Given, StandsInForTheModelAndFailsAlone) {
  Rig rig({.rows = 50, .sequences = 2});
  Request request = counting_prompt(100);
  request.given = std::make_shared<Echo>(counting_prompt(70).prompt);
  const RequestId early = rig.engine.submit(request);
  const Outcome exact = rig.run(counting_prompt(100, Prefill::kExact));
  EXPECT_TRUE(rig.outcomes[early].shed);
  EXPECT_THAT(rig.outcomes[early].failure, HasSubstr("the cache holds only 0"));

  for (const int cached : {0, 99}) {
    const Outcome echoed = rig.run(request);
    EXPECT_EQ(echoed.logprobs, exact.logprobs);
    EXPECT_EQ(usage_of(echoed).cached_tokens, cached);
  }
  EXPECT_EQ(rig.source_tokens(), 0);

  request.score_prompt = true;
  request.first_scored = 70;
  EXPECT_FAILS(rig.run(request), "only from position 71");
  request.prompt.resize(70);
  EXPECT_FAILS(rig.run(request), "room for 1 to 69");
  EXPECT_FAILS(FakeEngine().run(request), "cannot be given");
}

}  // namespace
}  // namespace turing
