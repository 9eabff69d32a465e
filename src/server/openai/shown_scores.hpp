#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/event.hpp"
#include "engine/request.hpp"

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

}  // namespace turing::server::openai
