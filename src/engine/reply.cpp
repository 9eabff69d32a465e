#include "engine/reply.hpp"

#include <algorithm>
#include <utility>

namespace turing {

Reply::Reply(Request request, const Tokenizer& tokenizer, int context)
    : request_(std::move(request)),
      context_(context),
      sampler_(request_.sampling, request_.prompt),
      detokenizer_(tokenizer,
                   request_.new_text ? Detokenizer::Start::kNewText : Detokenizer::Start::kContinuation),
      stops_(request_.stop, request_.reasoning) {
  if (request_.max_tokens == 0) finish_reason_ = FinishReason::kMaxTokens;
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
  const auto banned = tokens_ < request_.min_tokens ? request_.end_tokens : std::span<const Token>();
  const Token token = sampler_.sample(scratch, position, banned);
  ++tokens_;
  return {
      token, {.text = write(token, position)}, scorer ? std::optional(scorer->score(token)) : std::nullopt};
}

std::string Reply::write(Token token, int position) {
  std::string text;
  stops_.arm(tokens_ > request_.min_tokens);
  if (std::count(request_.end_tokens.begin(), request_.end_tokens.end(), token) > 0) {
    finish_reason_ = FinishReason::kEndToken;
  } else {
    text = stops_.push(detokenizer_.push(token));
    if (position == context_) finish_reason_ = FinishReason::kContextFull;
    if (tokens_ == request_.max_tokens) finish_reason_ = FinishReason::kMaxTokens;
  }
  if (finish_reason_) {
    text += stops_.push(detokenizer_.finish());
    text += stops_.finish();
  }
  if (!stops_.matched().empty()) finish_reason_ = FinishReason::kStopString;
  return text;
}

}  // namespace turing
