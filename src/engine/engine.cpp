#include "engine/engine.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace turing {
namespace {

// The longest that a step waits for masks.
std::chrono::steady_clock::time_point mask_deadline() {
  return std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
}

// Only the proportions matter, and only roughly: the pacer corrects them from the time that steps take.
RowRules row_rules(const ModelInfo& info) {
  // Attention multiplies floats, at a third of the speed of most weights, and reads keys and values.
  const int64_t position =
      std::max<int64_t>(int64_t{3} * 2 * info.layers * info.query_heads * info.head_width, 1);
  return {.whole = info.task != Task::kGenerate,
          .row = std::max<Work>(info.prefill_weights / position, 1),
          .output = int64_t{info.output_width} * info.width / position,
          .window = info.window,
          .whole_tiles = info.vision && info.vision->sees_both_ways,
          .coordinates = info.vision && info.vision->spatial_positions};
}

}  // namespace

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Engine::Engine(Model& model, Backend& backend, const Tokenizer& tokenizer, const StepLimits& limits,
               PageCounts pages, const SchedulerOptions& options, std::function<double()> clock)
    : model_(model),
      backend_(backend),
      tokenizer_(tokenizer),
      info_(model.info()),
      rules_(row_rules(model.info())),
      limits_(limits),
      options_(options),
      device_(backend.describe()),
      clock_(std::move(clock)),
      scheduler_(limits, pages, rules_, options),
      pacer_(options.inter_token_seconds, rules_.row),
      runner_(model, backend, limits, pages),
      tiles_(model) {}

void Engine::share_memory(const SharedBudget& budget) {
  elastic_.emplace(budget, model_, backend_.experts(), scheduler_);
}

EngineLoad Engine::load() const {
  EngineLoad load = scheduler_.load();
  load.encoded_tiles = tiles_.encoded_tiles();
  if (elastic_) {
    load.page_bytes = elastic_->page_bytes();
    load.experts = backend_.experts().usage();
  }
  return load;
}

void Engine::validate(const Request& request) const {
  validate_prompt(request, info_.vocabulary, limits_.context);
  validate_tiles(request, info_.vision ? &*info_.vision : nullptr);
  if (!request.tiles.empty() && rules_.whole) fail("a model that embeds or ranks cannot take images");
  if (!request.tiles.empty() && rules_.whole_tiles &&
      info_.vision.value_or(VisionInfo()).most_tokens + limits_.sequences - 1 > limits_.rows)
    fail("a step of {} rows cannot hold a tile beside the rows of {} sequences", limits_.rows,
         limits_.sequences);
  validate_settings(request, info_.vocabulary);
}

RequestId Engine::submit(Request request) {
  validate(request);
  const RequestId id = next_id_++;
  scheduler_.add(id, request, tiles_.add(id, request));
  replies_.emplace(id, Reply(std::move(request), tokenizer_, limits_.context, masks_));
  return id;
}

void Engine::cancel(RequestId id) {
  if (replies_.contains(id)) finish(id, FinishReason::kCancelled);
}

std::vector<Event> Engine::step() {
  resume_parked(Deadline());
  while (scheduler_.crowded() && shed(scheduler_.first_to_shed(), "memory")) {
  }
  shed(scheduler_.stranded(), "memory");
  const double start = clock_();
  const StepPlan plan = scheduler_.plan([&](int streams) { return pacer_.allowance(streams); },
                                        [&](Token key) { return tiles_.is_encoded(key); });
  if (!plan.empty()) {
    const StepMix mix = run(plan);
    if (pacer_.observe(mix, clock_() - start)) shed(scheduler_.first_to_shed(), "time");
  } else {
    resume_parked(mask_deadline());
  }
  if (elastic_) elastic_->give_back();
  return std::exchange(events_, {});
}

// Returns the work that was done, which for the encoder may differ from the plan's.
StepMix Engine::run(const StepPlan& plan) {
  if (elastic_) elastic_->cover();
  runner_.submit(plan, tiles_.read(plan.tiles));
  StepMix mix = plan.mix;
  if (plan.encoding.rows > 0) mix.extra += encode(plan.encoding) - plan.encoding.rows * rules_.row;
  const Deadline deadline = mask_deadline();
  std::vector<Chooser::Choice> choices = choices_for(plan, deadline);
  runner_.finish(choices);
  if (elastic_) fail_spoilt(plan);
  auto choice = choices.begin();
  for (int row = 0; row < std::ssize(plan.predictions); ++row) {
    const StepPlan::Prediction prediction = plan.predictions[row];
    const std::optional<Token> drawn =
        choice != choices.end() && choice->row == row ? (choice++)->token : std::nullopt;
    const auto reply = replies_.find(prediction.request);
    if (reply == replies_.end()) continue;  // it has failed
    const bool needs_row = !drawn || reply->second.wants_scores();
    try_to_deliver(prediction, needs_row ? runner_.fetch(row) : std::span<const float>(), deadline, drawn);
  }
  return mix;
}

// The draws that the device can make at the end of its step. Whatever is left out goes through the host.
std::vector<Chooser::Choice> Engine::choices_for(const StepPlan& plan, Deadline deadline) const {
  std::vector<Chooser::Choice> choices;
  if (rules_.whole || !runner_.can_choose()) return choices;
  for (int row = 0; row < std::ssize(plan.predictions); ++row) {
    const auto [id, position] = plan.predictions[row];
    const Reply& reply = replies_.at(id);
    if (position < reply.prompt_tokens() || !reply.await_mask(deadline)) continue;
    try {
      choices.push_back({row, reply.draw_at(position)});
    } catch (const Error&) {
      continue;  // it fails again on delivery, which reports it
    }
  }
  return choices;
}

void Engine::fail_spoilt(const StepPlan& plan) {
  for (const auto& [row, message] : backend_.experts().take_failures()) {
    const auto after = std::ranges::upper_bound(plan.sequences, row, {}, &SequenceRows::first_row);
    const RequestId id = plan.requests[after - plan.sequences.begin() - 1];
    if (!replies_.contains(id)) continue;
    scheduler_.spoil(id);
    close({id, Failed{"an expert could not be read: " + message}});
  }
}

Work Engine::encode(StepPlan::Encoding encoding) {
  const int64_t made = tiles_.encode(encoding.keys, encoding.rows * info_.prefill_weights);
  return divide_up(made, divide_up(info_.prefill_weights, rules_.row));
}

void Engine::resume_parked(Deadline deadline) {
  for (auto next = parked_.begin(); next != parked_.end();) {
    const RequestId id = (next++)->first;
    if (!replies_.at(id).await_mask(deadline)) continue;
    const Parked parked = std::move(parked_.extract(id).mapped());
    try_to_deliver({id, parked.position}, parked.row, deadline, std::nullopt);
  }
}

void Engine::try_to_deliver(StepPlan::Prediction prediction, std::span<const float> row, Deadline deadline,
                            std::optional<Token> drawn) {
  try {
    deliver(prediction, row, deadline, drawn);
  } catch (const Error& error) {
    close({prediction.request, Failed{fmt::format("{} at position {}", error.what(), prediction.position)}});
  }
}

void Engine::deliver(StepPlan::Prediction prediction, std::span<const float> row, Deadline deadline,
                     std::optional<Token> drawn) {
  const auto [id, position] = prediction;
  if (rules_.whole) {
    if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) {
      fail("the model's output holds NaN or infinity");
    }
    events_.push_back({id, Pooled{{row.begin(), row.end()}}});
    return finish(id, FinishReason::kEndToken);
  }
  Reply& reply = replies_.at(id);
  if (position < reply.prompt_tokens()) return events_.push_back({id, reply.score(row, position, scratch_)});
  if (!reply.await_mask(deadline)) {
    parked_[id] = {position, {row.begin(), row.end()}};
    return;
  }
  if (!reply.finish_reason()) {
    Sampled sampled = reply.sample(row, position, scratch_, drawn);
    scheduler_.extend(id, sampled.token);
    events_.push_back({id, std::move(sampled)});
  }
  if (const auto reason = reply.finish_reason()) finish(id, *reason);
}

bool Engine::shed(std::optional<RequestId> id, const char* cause) {
  if (id) close({*id, Failed{fmt::format("the request was shed: a higher lane needs the {}", cause), true}});
  return id.has_value();
}

void Engine::finish(RequestId id, FinishReason reason) {
  const Reply& reply = replies_.at(id);
  const Usage usage{reply.prompt_tokens(), scheduler_.cached_tokens(id), reply.tokens(),
                    reply.thought_tokens()};
  close({id, Finished{reason, reply.matched_stop(), usage}});
}

void Engine::close(Event last) {
  scheduler_.remove(last.request);
  tiles_.remove(last.request);
  replies_.erase(last.request);
  parked_.erase(last.request);
  events_.push_back(std::move(last));
}

}  // namespace turing
