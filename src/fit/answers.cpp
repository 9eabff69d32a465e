#include "fit/answers.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"

namespace turing {

std::vector<Event> DecodeTimer::step(Engine& engine) {
  const double start = steady_seconds();
  std::vector<Event> events = engine.step();
  const double seconds = steady_seconds() - start;
  for (const Event& event : events) {
    if (const auto* failed = event.as<Failed>()) throw Error(failed->message);
  }
  const bool gave_one = events.size() == 1 && events.front().as<Sampled>() != nullptr;
  const auto request = gave_one ? std::optional(events.front().request) : std::nullopt;
  if (request && request == decoding_ && engine.scheduler().running_count() == 1) seconds_.push_back(seconds);
  decoding_ = request;
  return events;
}

double DecodeTimer::tokens_per_second() const {
  if (seconds_.empty()) return 0;
  std::vector<double> sorted = seconds_;
  const auto median = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, median);
  return 1 / *median;
}

std::vector<Answer> answer_all(Engine& engine, std::span<const Request> requests, int at_once,
                               const Prepare& prepare, DecodeTimer& timer, FunctionRef<void(int)> on_answer) {
  std::vector<Answer> answers(requests.size());
  std::map<RequestId, Answer*> open;
  for (size_t asked = 0; asked < requests.size() || !engine.idle();) {
    for (; asked < requests.size() && std::ssize(open) < (prepare ? 1 : at_once); ++asked) {
      Request request = requests[asked];
      if (prepare) prepare(engine, request);
      open[engine.submit(std::move(request))] = &answers[asked];
    }
    for (const Event& event : timer.step(engine)) {
      Answer& answer = *open.at(event.request);
      if (const auto* sampled = event.as<Sampled>()) {
        answer.tokens.push_back(sampled->token);
        answer.text += sampled->parts.text;
      } else if (const auto* finished = event.as<Finished>()) {
        answer.cached_tokens = finished->usage.cached_tokens;
        open.erase(event.request);
        on_answer(static_cast<int>(asked - open.size()));
      }
    }
  }
  return answers;
}

}  // namespace turing
