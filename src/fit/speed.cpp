#include "fit/speed.hpp"

#include <algorithm>
#include <chrono>
#include <random>
#include <set>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace turing {
namespace {

using Clock = std::chrono::steady_clock;

// Beside interactive streams, prompts would be read at a pace that depends on the clock.
constexpr Lane kDecodeLane = Lane::kBatch;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Request random_request(int vocabulary, int tokens, int seed) {
  Request request{.prompt = std::vector<Token>(tokens), .sampling = {.temperature = 0}, .use_cache = false};
  std::mt19937 random(seed);
  for (Token& token : request.prompt) token = static_cast<Token>(random() % vocabulary);
  return request;
}

// The requests that gained a token.
std::set<RequestId> step(Engine& engine) {
  std::set<RequestId> advanced;
  for (const Event& event : engine.step()) {
    if (const auto* failed = event.as<Failed>()) throw Error(failed->message);
    if (event.as<Sampled>() != nullptr) advanced.insert(event.request);
  }
  return advanced;
}

}  // namespace

double time_prefill(Engine& engine, int vocabulary, int prompt_tokens) {
  Request request = random_request(vocabulary, prompt_tokens, 0);
  request.max_tokens = 1;
  const auto start = Clock::now();
  engine.submit(std::move(request));
  while (!engine.idle()) step(engine);
  return prompt_tokens / seconds_since(start);
}

int DecodeLoad::context(int step_rows) const {
  const int prompt = std::max(depth, 1);
  const int chunk = std::min(step_rows - sequences + 1, kChunkRows[static_cast<int>(kDecodeLane)]);
  return prompt + tokens + static_cast<int>(divide_up(int64_t{sequences - 1} * prompt, chunk));
}

double time_decode(Engine& engine, int vocabulary, const DecodeLoad& load) {
  const int context = load.context(engine.limits().rows);
  const int pages = pages_for(context) * load.sequences;
  if (pages > engine.scheduler().pool().size()) {
    fail("{} sequences need {} pages of cache, but memory holds {}", load.sequences, pages,
         engine.scheduler().pool().size());
  }
  if (load.sequences > engine.scheduler().places()) {
    fail("{} sequences cannot run at once: memory holds the recurrent state of {}", load.sequences,
         engine.scheduler().places());
  }
  std::set<RequestId> requests;
  for (int seed = 0; seed < load.sequences; ++seed) {
    Request request = random_request(vocabulary, std::max(load.depth, 1), seed);
    request.lane = kDecodeLane;
    request.draft_tokens = 0;  // a reply to random tokens loops, which would flatter the speed
    // Otherwise the scheduler would keep pages for a long reply, and might not admit them all.
    request.max_tokens = context - static_cast<int>(request.prompt.size()) + 1;
    requests.insert(engine.submit(std::move(request)));
  }
  while (step(engine) != requests) {
    if (engine.idle()) fail("the cache is too full to start {} sequences together", load.sequences);
  }

  size_t tokens = 0;
  const auto start = Clock::now();
  for (int count = 0; count < load.tokens; ++count) tokens += step(engine).size();
  const double seconds = seconds_since(start);
  for (const RequestId request : requests) engine.cancel(request);
  step(engine);
  return static_cast<double>(tokens) / seconds;
}

}  // namespace turing
