#include "engine/engine_thread.hpp"

#include <atomic>
#include <semaphore>

#include "engine/fake_engine.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr StepLimits kOneAtATime{.rows = 16, .sequences = 1, .outputs = 1, .context = 128};

Request one_token_request(Token token, int max_tokens, Lane lane = Lane::kInteractive) {
  return {.prompt = {token}, .sampling = {.seed = token}, .max_tokens = max_tokens, .lane = lane};
}

class Client {
 public:
  Client(EngineThread& thread, const std::vector<Request>& requests, int copies = 1)
      : outcomes_(requests.size() * copies) {
    ticket = thread.submit(
        requests,
        [this](const Event& event) {
          outcomes_.at(event.request).hear(event);
          if (outcomes_[event.request].over() && ++over_ == outcomes_.size()) done_.release();
        },
        copies);
  }

  std::vector<Outcome> wait() {
    done_.acquire();
    return outcomes_;
  }

 private:
  std::vector<Outcome> outcomes_;
  size_t over_ = 0;
  std::binary_semaphore done_{0};

 public:
  EngineThread::Ticket ticket;
};

// Holds the model inside its first step.
struct Gate {
  explicit Gate(FakeModel& model) {
    model.predict = [this](auto history, auto logits) {
      if (std::exchange(first, false)) {
        reached.release();
        opened.acquire();
      }
      FakeModel::babble(history, logits);
    };
  }

  bool first = true;
  std::binary_semaphore reached{0}, opened{0};
};

TEST(EngineThread, AnswersEachRequestOfASubmissionUnderItsIndex) {
  FakeEngine fake;
  EngineThread thread(fake.engine);
  std::vector<Request> requests(20);
  for (Token token = 0; token < 20; ++token) requests[token] = one_token_request(token, 1 + token % 7);
  Client first(thread, requests), second(thread, requests);
  const std::vector<Outcome> outcomes[] = {first.wait(), second.wait()};
  EXPECT_EQ(thread.load().held_pages, 0);
  for (int index = 0; index < 20; ++index) {
    const Outcome alone = FakeEngine().run(requests[index]);
    for (const auto& each : outcomes) EXPECT_EQ(each[index].tokens, alone.tokens);
  }
}

TEST(EngineThread, CopiesOfARequestHaveSuccessiveSeeds) {
  FakeEngine fake;
  EngineThread thread(fake.engine);
  const std::vector<Outcome> outcomes =
      Client(thread, {one_token_request(10, 9), one_token_request(20, 9)}, 3).wait();
  for (int index = 0; index < 6; ++index) {
    Request request = one_token_request(index < 3 ? 10 : 20, 9);
    *request.sampling.seed += index % 3;
    EXPECT_EQ(outcomes[index].tokens, FakeEngine().run(request).tokens);
  }
}

TEST(EngineThread, TakesAllOrNone) {
  FakeEngine fake;
  EngineThread thread(fake.engine);
  try {
    const Client refused(thread, {one_token_request(1, 1), {.prompt = std::vector<Token>(129)}});
    FAIL();
  } catch (const TooLong& error) {
    EXPECT_EQ(std::pair(error.tokens, error.limit), std::pair(int64_t{129}, 128));
  }
  EXPECT_FAILS(Client(thread, std::vector(kMaxSubmission + 1, one_token_request(1, 1))), "2049 prompts");
  Client(thread, {one_token_request(1, 1)}).wait();
  EXPECT_THAT(fake.model.step_rows, ElementsAre(1));
}

TEST(EngineThread, DroppedTicketsFreeTheirPlacesForTheNextStep) {
  FakeEngine fake(kOneAtATime, 4);
  Gate gate(fake.model);
  EngineThread thread(fake.engine);
  const auto unwanted = [](const Event&) { FAIL(); };
  auto running = thread.submit({one_token_request(1, 100)}, unwanted);
  gate.reached.acquire();
  thread.submit({one_token_request(2, 100)}, unwanted);
  running = {};
  Client next(thread, {one_token_request(3, 1)});
  gate.opened.release();
  next.wait();
  EXPECT_THAT(fake.model.step_rows, ElementsAre(1, 1));
}

TEST(EngineThread, AFullQueueRefusesItsOwnLaneAndDisplacesTheLowest) {
  FakeEngine fake(kOneAtATime, 4, {.max_queue = 2});
  Gate gate(fake.model);
  EngineThread thread(fake.engine);
  Client running(thread, {one_token_request(1, 5)});
  gate.reached.acquire();
  Client background(thread,
                    {one_token_request(2, 5, Lane::kBackground), one_token_request(3, 5, Lane::kBackground)});
  Client batch(thread, {one_token_request(4, 5, Lane::kBatch)});
  EXPECT_THAT(thread.load().waiting, ElementsAre(1, 1, 2));
  EXPECT_THROW(Client(thread, {one_token_request(5, 5, Lane::kBackground)}), Overloaded);
  Client interactive(thread, {one_token_request(6, 5)});
  EXPECT_THROW(Client(thread, {one_token_request(7, 5, Lane::kBatch)}), Overloaded);
  EXPECT_GE(thread.retry_after_seconds(), 1);
  gate.opened.release();
  for (const Outcome& outcome : background.wait()) EXPECT_TRUE(outcome.shed);
  for (Client* client : {&running, &batch, &interactive}) EXPECT_EQ(client->wait()[0].tokens.size(), 5);
}

TEST(EngineThread, SaysHowManyMoreTokensAStepGaveAndKeepsItsCounts) {
  FakeEngine fake({.rows = 16, .sequences = 1, .outputs = 16, .context = 128}, 4, {}, Task::kGenerate, {},
                  make_reference_backend(), {{.row_cost = 0.01F}});
  fake.model.predict = [](std::span<const Token> history, std::span<float> logits) {
    if (history[0] == 9) throw std::runtime_error("the card fell out");
    logits[history.size() % 3] = 100;
  };
  EngineThread thread(fake.engine);
  std::vector<int> later;
  std::binary_semaphore done(0);
  const auto ticket = thread.submit({one_token_request(1, 40)}, [&](const Event& event) {
    const auto* sampled = event.as<Sampled>();
    sampled != nullptr ? later.push_back(sampled->later_in_step) : done.release();
  });
  done.acquire();
  ASSERT_EQ(later.size(), 40);
  EXPECT_EQ(std::ranges::count(later, 0), fake.model.step_rows.size());
  EXPECT_GT(std::ranges::max(later), 1);
  for (size_t i = 1; i < later.size(); ++i) EXPECT_TRUE(later[i - 1] == 0 || later[i] == later[i - 1] - 1);

  const int64_t passes = thread.load().speculation.passes;
  Client(thread, {one_token_request(9, 5)}).wait();
  ASSERT_TRUE(thread.broken());
  EXPECT_GT(passes, 0);
  EXPECT_EQ(thread.load().speculation.passes, passes);
}

TEST(EngineThread, ABrokenDeviceFailsEveryRequest) {
  FakeEngine fake(kOneAtATime, 4);
  fake.model.predict = [](auto, auto) { fail("the card fell out"); };
  EngineThread thread(fake.engine);
  for (const Outcome& outcome : Client(thread, {one_token_request(1, 5), one_token_request(2, 5)}).wait()) {
    EXPECT_THAT(outcome.failure, HasSubstr("the card fell out"));
  }
  EXPECT_TRUE(thread.broken());
  EXPECT_FAILS(Client(thread, {one_token_request(1, 5)}), "the card fell out");
}

TEST(EngineThread, EnginesOfOneDeviceNeverStepAtOnce) {
  std::atomic<int> stepping = 0;
  FakeEngine fakes[2];
  for (FakeEngine& fake : fakes) {
    fake.model.predict = [&](auto, auto) {
      EXPECT_EQ(++stepping, 1);
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      --stepping;
    };
  }
  EngineThread one(fakes[0].engine), other(fakes[1].engine);
  Client first(one, {one_token_request(1, 100)}), second(other, {one_token_request(1, 100)});
  EXPECT_EQ(first.wait()[0].tokens, second.wait()[0].tokens);
}

TEST(EngineThread, LendsTheEngineBetweenSteps) {
  FakeEngine fake;
  Gate gate(fake.model);
  EngineThread thread(fake.engine);
  EXPECT_FAILS(thread.between_steps([](Engine&) { fail("a bad parcel"); }), "a bad parcel");

  Client client(thread, {one_token_request(1, 9)});
  gate.reached.acquire();
  std::atomic<bool> is_open = false;
  const std::jthread borrower([&] { thread.between_steps([&](Engine&) { EXPECT_TRUE(is_open); }); });
  is_open = true;
  gate.opened.release();
  EXPECT_EQ(client.wait()[0].tokens, FakeEngine().run(one_token_request(1, 9)).tokens);
  std::thread::id user;
  thread.between_steps([&](Engine&) { user = std::this_thread::get_id(); });
  EXPECT_NE(user, std::this_thread::get_id());
}

}  // namespace
}  // namespace turing
