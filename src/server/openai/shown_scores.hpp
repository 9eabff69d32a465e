#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/event.hpp"
#include "engine/request.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing::server::openai {

// Which log-probabilities an answer shows, and how many it may hold before it is sent.
class ShownScores {
 public:
  // The requests have the same end tokens, and each runs `copies` times. Throws a `Problem` if an answer that
  // is not streamed could pass the limit within its `max_tokens`.
  ShownScores(std::span<const Request> requests, int copies, int context, bool is_streamed);

  // Null for the end token, and when none was asked for. Throws once a reply without `max_tokens` passes the
  // limit.
  const TokenScore* of(const Sampled& sampled);

 private:
  void hold(int64_t tokens);

  std::vector<Token> end_tokens_;
  int scores_per_token_;  // 0 when none are held
  bool is_open_ended_;
  int64_t held_ = 0;
};

// Keeps the scores of one reply's text, and drops those of its thought, its calls and their markup.
class TextScores {
 public:
  // Only a reply that `may_think` has markup before its text.
  TextScores(const Tokenizer& tokenizer, bool may_think) : tokenizer_(&tokenizer), may_think_(may_think) {}

  // Those of the text that `sampled` shows. `score` may be null.
  std::vector<Scored> push(const Sampled& sampled, const TokenScore* score);
  // Those that showed no text at the end of it, such as a stop string's.
  std::vector<Scored> finish();

 private:
  void drop_markup_before(std::string_view text);

  const Tokenizer* tokenizer_;
  bool may_think_;
  bool has_text_ = false;
  bool has_calls_ = false;
  std::vector<Scored> waiting_;  // of tokens that have shown nothing yet
};

}  // namespace turing::server::openai
