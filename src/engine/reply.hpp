#pragma once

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
  int draft_tokens() const { return request_.draft_tokens; }
  bool is_end_token(Token token) const;
  Usage usage(int cached_tokens) const;
  void count_drafts(int drafted, int accepted) { drafted_ += drafted, accepted_ += accepted; }
  // Set once no more tokens are wanted.
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  const std::string& matched_stop() const { return stops_.matched(); }

  // Waits until `sample` would not have to. Returns false if the deadline comes first.
  bool await_mask(Deadline deadline) const;
  const Mask& mask() const { return mask_; }
  // Starts to find the mask after a token that `place` allows.
  Mask mask_after(const MaskWorkers::Place& place, Token token) const;
  const Sampler& sampler() const { return sampler_; }

  // What decides the token at `position`, from the sampler and the mask that the reply would have there. It
  // borrows from both, waits for the mask, and fails if the grammar has.
  Draw draw_at(int position, const Sampler& sampler, const Mask& mask) const;
  bool wants_scores() const { return request_.logprobs.has_value(); }

  // Both take the logits that predict `position`, and `scratch` to work in. Where a device has `drawn` the
  // token, the logits are needed only for scores.
  Scored score(std::span<const float> row, int position, Logits& scratch) const;
  Sampled sample(std::span<const float> row, int position, Logits& scratch, std::optional<Token> drawn);
  // Follows `sample`, unless the reply is over. `foreseen` is the mask after its token, if that was drafted.
  void go_on(Token token, const Mask& foreseen);
  // Whether the last token was written for the model, so that draws which were made ahead do not hold.
  bool was_forced() const { return was_forced_; }

 private:
  std::optional<Token> next_forced();
  ReplyParts write(Token token, int position);

  Request request_;
  int context_;
  MaskWorkers* masks_;
  Mask mask_;
  Sampler sampler_;
  Detokenizer detokenizer_;
  ReplyParser parser_;
  StopFilter stops_;
  int tokens_ = 0;
  int thought_tokens_ = 0;
  int drafted_ = 0;
  int accepted_ = 0;
  bool was_forced_ = false;
  size_t forced_ = 0;  // of the tokens that close this thought
  std::optional<FinishReason> finish_reason_;
};

}  // namespace turing
