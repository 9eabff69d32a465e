#pragma once

#include <optional>
#include <span>

#include "engine/event.hpp"
#include "engine/request.hpp"
#include "engine/sampling/sampler.hpp"
#include "engine/stop_filter.hpp"
#include "text/tokenizer/detokenizer.hpp"

namespace turing {

// One request's way from logits to tokens and text, and the decision that it is over.
class Reply {
 public:
  Reply(Request request, const Tokenizer& tokenizer, int context);

  int prompt_tokens() const { return static_cast<int>(request_.prompt.size()); }
  int tokens() const { return tokens_; }
  // Set once no more tokens are wanted.
  std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  const std::string& matched_stop() const { return stops_.matched(); }

  // Both take the logits that predict `position`, and `scratch` to work in.
  Scored score(std::span<const float> row, int position, Logits& scratch) const;
  Sampled sample(std::span<const float> row, int position, Logits& scratch);

 private:
  std::string write(Token token, int position);

  Request request_;
  int context_;
  Sampler sampler_;
  Detokenizer detokenizer_;
  StopFilter stops_;
  int tokens_ = 0;
  std::optional<FinishReason> finish_reason_;
};

}  // namespace turing
