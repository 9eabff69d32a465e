#include "engine/engine.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace turing {

Engine::Engine(Model& model, Backend& backend, const Tokenizer& tokenizer, const StepLimits& limits,
               int pages, const SchedulerOptions& options)
    : tokenizer_(tokenizer),
      vocabulary_(model.info().vocabulary),
      limits_(limits),
      options_(options),
      device_(backend.describe()),
      scheduler_(limits, pages),
      runner_(model, backend, limits, pages) {}

void Engine::validate(const Request& request) const {
  validate_prompt(request, vocabulary_, limits_.context);
  validate_settings(request, vocabulary_);
}

RequestId Engine::submit(Request request) {
  validate(request);
  const RequestId id = next_id_++;
  const int first_output = request.score_prompt ? 0 : static_cast<int>(request.prompt.size()) - 1;
  scheduler_.add(id, request.prompt, first_output, request.use_cache);
  replies_.emplace(id, Reply(std::move(request), tokenizer_, limits_.context));
  return id;
}

void Engine::cancel(RequestId id) {
  if (replies_.contains(id)) finish(id, FinishReason::kCancelled);
}

std::vector<Event> Engine::step() {
  const StepPlan plan = scheduler_.plan();
  if (!plan.empty()) {
    runner_.submit(plan);
    const Rows logits = runner_.collect();
    for (int row = 0; row < logits.count; ++row) {
      const StepPlan::Prediction prediction = plan.predictions[row];
      if (!replies_.contains(prediction.request)) continue;  // it failed at an earlier row
      try {
        deliver(prediction, {logits.row(row), static_cast<size_t>(logits.width)});
      } catch (const Error& error) {
        close({prediction.request,
               Failed{fmt::format("{} at position {}", error.what(), prediction.position)}});
      }
    }
  }
  return std::exchange(events_, {});
}

void Engine::deliver(StepPlan::Prediction prediction, std::span<const float> row) {
  const auto [id, position] = prediction;
  Reply& reply = replies_.at(id);
  if (position < reply.prompt_tokens()) return events_.push_back({id, reply.score(row, position, scratch_)});
  if (!reply.finish_reason()) {
    Sampled sampled = reply.sample(row, position, scratch_);
    scheduler_.extend(id, sampled.token);
    events_.push_back({id, std::move(sampled)});
  }
  if (const auto reason = reply.finish_reason()) finish(id, *reason);
}

void Engine::finish(RequestId id, FinishReason reason) {
  const Reply& reply = replies_.at(id);
  const Usage usage{reply.prompt_tokens(), std::min(scheduler_.cached_tokens(id), reply.prompt_tokens()),
                    reply.tokens()};
  close({id, Finished{reason, reply.matched_stop(), usage}});
}

void Engine::close(Event last) {
  scheduler_.remove(last.request);
  replies_.erase(last.request);
  events_.push_back(std::move(last));
}

}  // namespace turing
