#include "engine/reply.hpp"

#include <algorithm>
#include <utility>

namespace turing {
namespace {

using Place = MaskWorkers::Place;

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
    mask_ = masks.start(request_.binding);
  }
}

bool Reply::is_end_token(Token token) const { return std::ranges::count(request_.end_tokens, token) > 0; }

Usage Reply::usage(int cached_tokens) const {
  return {prompt_tokens(), cached_tokens, tokens_, thought_tokens_, drafted_, accepted_};
}

bool Reply::await_mask(Deadline deadline) const {
  return !mask_.valid() || mask_.wait_until(deadline) == std::future_status::ready;
}

Mask Reply::mask_after(const Place& place, Token token) const {
  return masks_->after(request_.binding, place.state, token);
}

Scored Reply::score(std::span<const float> row, int position, Logits& scratch) const {
  scratch.assign(row);
  const Token token = request_.prompt[position];
  return {token, Scorer(row, scratch, request_.logprobs.value_or(0)).score(token), row};
}

Draw Reply::draw_at(int position, const Sampler& sampler, const Mask& mask) const {
  Draw draw = sampler.draw_at(position);
  draw.end_tokens = request_.end_tokens;
  draw.may_end = position - prompt_tokens() >= request_.min_tokens;
  if (!mask.valid()) return draw;
  const Place& place = mask.get();
  const bool must_end = !may_go_on(place);
  if (must_end && !place.may_end) fail("no token of the vocabulary continues the reply's grammar");
  draw.allowed = *place.allowed;
  draw.may_end = must_end || (draw.may_end && place.may_end);
  return draw;
}

Sampled Reply::sample(std::span<const float> row, int position, Logits& scratch, std::optional<Token> drawn) {
  if (!drawn || wants_scores()) scratch.assign(row);
  std::optional<Scorer> scorer;
  if (request_.logprobs) scorer.emplace(row, scratch, *request_.logprobs);
  const std::optional<Token> forced = next_forced();
  const Token token = forced ? *forced : drawn ? *drawn : choose(scratch, draw_at(position, sampler_, mask_));
  was_forced_ = forced.has_value();
  if (!forced) sampler_.accept(token);
  ++tokens_;
  ReplyParts parts = write(token, position);
  return {token, std::move(parts), scorer ? std::optional(scorer->score(token)) : std::nullopt};
}

void Reply::go_on(Token token, const Mask& foreseen) {
  if (mask_.valid()) mask_ = foreseen.valid() ? foreseen : mask_after(mask_.get(), token);
}

std::optional<Token> Reply::next_forced() {
  const std::optional<ThoughtBudget>& budget = request_.thought_budget;
  if (!budget || (forced_ == 0 && (!parser_.in_thought() || thought_tokens_ < budget->tokens))) return {};
  const Token token = budget->closing[forced_];
  forced_ = (forced_ + 1) % budget->closing.size();
  return token;
}

ReplyParts Reply::write(Token token, int position) {
  ReplyParts parts;
  if (is_end_token(token)) {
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
