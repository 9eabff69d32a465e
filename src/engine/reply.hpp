#pragma once

#include <chrono>
#include <optional>
#include <span>

#include "engine/event.hpp"
#include "engine/mask_workers.hpp"
#include "engine/request.hpp"
#include "engine/sampler.hpp"
#include "engine/stop_filter.hpp"
#include "text/reply/reply_parser.hpp"
#include "text/tokenizer/detokenizer.hpp"

namespace turing {

// One request's way from logits to tokens and text, and the decision that it is over.
class Reply {
 public:
  Reply(Request request, const Tokenizer& tokenizer, int context, MaskWorkers& masks);

  int prompt_tokens() const { return static_cast<int>(request_.prompt.size()); }
  int tokens() const { return tokens_; }
  int thought_tokens() const { return thought_tokens_; }
  // Set once no more tokens are wanted.
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  const std::string& matched_stop() const { return stops_.matched(); }

  // Waits until `sample` would not have to. Returns false if the deadline comes first.
  bool await_mask(std::chrono::steady_clock::time_point deadline) const;

  // What decides the token at `position`, once the mask is there. Valid until `sample`; fails if the grammar
  // has.
  Draw draw_at(int position) const;
  bool wants_scores() const { return request_.logprobs.has_value(); }

  // Both take the logits that predict `position`, and `scratch` to work in. Where a device has `drawn` the
  // token, the logits are needed only for scores.
  Scored score(std::span<const float> row, int position, Logits& scratch) const;
  Sampled sample(std::span<const float> row, int position, Logits& scratch, std::optional<Token> drawn);

 private:
  std::optional<Token> next_forced();
  ReplyParts write(Token token, int position);

  Request request_;
  int context_;
  MaskWorkers* masks_;
  std::shared_future<MaskWorkers::Place> place_;  // in the request's grammar, if it has one
  Sampler sampler_;
  Detokenizer detokenizer_;
  ReplyParser parser_;
  StopFilter stops_;
  int tokens_ = 0;
  int thought_tokens_ = 0;
  size_t forced_ = 0;  // of the tokens that close this thought
  std::optional<FinishReason> finish_reason_;
};

}  // namespace turing
