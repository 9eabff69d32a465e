#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "engine/engine.hpp"

namespace turing {

// Times the steps in which one sequence decodes alone.
class DecodeTimer {
 public:
  // Steps the engine. Throws if a request fails.
  std::vector<Event> step(Engine& engine);
  // From the median step; 0 before any was timed.
  double tokens_per_second() const;

 private:
  std::vector<double> seconds_;
  std::optional<RequestId> decoding_;  // the request that the last step alone gave a token
};

struct Answer {
  std::vector<Token> tokens;
  std::string text;
  int cached_tokens = 0;  // of its prompt
};

// Sees a request before it is submitted, while the engine is idle; may be empty.
using Prepare = std::function<void(Engine&, Request&)>;

// Runs `requests` in order and `at_once` at a time, or with `prepare` one at a time. `on_answer` hears how
// many are done.
std::vector<Answer> answer_all(Engine& engine, std::span<const Request> requests, int at_once,
                               const Prepare& prepare, DecodeTimer& timer, FunctionRef<void(int)> on_answer);

}  // namespace turing
