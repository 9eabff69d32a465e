#include "engine/reply.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace turing {
namespace {

using Place = MaskWorkers::Place;

constexpr float kNever = -std::numeric_limits<float>::infinity();

// Only the place's `may_end` decides on an end token, even one that also spells text.
void apply(const Place& place, std::span<const Token> end_tokens, std::span<float> logits) {
  std::vector<float> end_logits;
  for (const Token token : end_tokens) end_logits.push_back(place.may_end ? logits[token] : kNever);
  for (size_t first = 0; first < logits.size(); first += 64) {
    const std::span<float> block = logits.subspan(first, std::min<size_t>(64, logits.size() - first));
    const uint64_t allowed = first / 64 < place.allowed->size() ? (*place.allowed)[first / 64] : 0;
    if (allowed == 0) {
      std::ranges::fill(block, kNever);
      continue;
    }
    for (uint64_t rest = ~allowed; rest != 0 && std::countr_zero(rest) < std::ssize(block); rest &= rest - 1)
      block[std::countr_zero(rest)] = kNever;
  }
  for (size_t index = 0; index < end_tokens.size(); ++index) logits[end_tokens[index]] = end_logits[index];
}

bool may_go_on(const Place& place) {
  return std::ranges::any_of(*place.allowed, [](uint64_t word) { return word != 0; });
}

}  // namespace

Reply::Reply(Request request, const Tokenizer& tokenizer, int context, MaskWorkers& masks)
    : request_(std::move(request)),
      context_(context),
      masks_(&masks),
      sampler_(request_.sampling, request_.prompt),
      detokenizer_(tokenizer,
                   request_.new_text ? Detokenizer::Start::kNewText : Detokenizer::Start::kContinuation,
                   request_.form.syntax ? Detokenizer::Controls::kSpelled : Detokenizer::Controls::kDropped),
      parser_(request_.form),
      // A stop string would leave a bound answer invalid.
      stops_(request_.form.answer == ReplyForm::Answer::kFree ? request_.stop : std::vector<std::string>()) {
  if (request_.max_tokens == 0) {
    finish_reason_ = FinishReason::kMaxTokens;
  } else if (request_.binding) {
    place_ = masks.start(request_.binding);
  }
}

bool Reply::await_mask(std::chrono::steady_clock::time_point deadline) const {
  return !place_.valid() || place_.wait_until(deadline) == std::future_status::ready;
}

Scored Reply::score(std::span<const float> row, int position, Logits& scratch) const {
  scratch.assign(row);
  const Token token = request_.prompt[position];
  return {token, Scorer(row, scratch, request_.logprobs.value_or(0)).score(token), row};
}

Sampled Reply::sample(std::span<const float> row, int position, Logits& scratch) {
  scratch.assign(row);
  std::optional<Scorer> scorer;
  if (request_.logprobs) scorer.emplace(row, scratch, *request_.logprobs);
  const std::optional<Place> place = place_.valid() ? std::optional(place_.get()) : std::nullopt;
  const Token token = choose(scratch, position, place ? &*place : nullptr);
  ++tokens_;
  ReplyParts parts = write(token, position);
  if (place && !finish_reason_) place_ = masks_->after(request_.binding, place->state, token);
  return {token, std::move(parts), scorer ? std::optional(scorer->score(token)) : std::nullopt};
}

Token Reply::choose(Logits& logits, int position, const Place* place) {
  const std::optional<ThoughtBudget>& budget = request_.thought_budget;
  if (budget && (forced_ > 0 || (parser_.in_thought() && thought_tokens_ >= budget->tokens))) {
    const Token token = budget->closing[forced_];
    forced_ = (forced_ + 1) % budget->closing.size();
    return token;
  }
  bool is_too_short = tokens_ < request_.min_tokens;
  if (place != nullptr) {
    if (!may_go_on(*place)) {
      if (!place->may_end) fail("no token of the vocabulary continues the reply's grammar");
      is_too_short = false;
    }
    logits.edit([&](std::span<float> values) { apply(*place, request_.end_tokens, values); });
  }
  return sampler_.sample(logits, position, is_too_short ? request_.end_tokens : std::span<const Token>());
}

ReplyParts Reply::write(Token token, int position) {
  ReplyParts parts;
  if (std::count(request_.end_tokens.begin(), request_.end_tokens.end(), token) > 0) {
    finish_reason_ = FinishReason::kEndToken;
  } else {
    if (parser_.in_thought()) ++thought_tokens_;
    parts = parser_.push(detokenizer_.push(token));
    if (position == context_) finish_reason_ = FinishReason::kContextFull;
    if (tokens_ == request_.max_tokens) finish_reason_ = FinishReason::kMaxTokens;
  }
  if (finish_reason_) {
    parts.append(parser_.push(detokenizer_.finish()));
    parts.append(parser_.finish(finish_reason_ != FinishReason::kEndToken));
  }

  stops_.arm(tokens_ > request_.min_tokens);
  parts.text = stops_.push(parts.text);
  if (finish_reason_ || !parts.calls.empty()) parts.text += stops_.finish();
  if (!stops_.matched().empty()) {
    finish_reason_ = FinishReason::kStopString;
    parts.calls.clear();
  }
  return parts;
}

}  // namespace turing
