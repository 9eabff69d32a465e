#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "compute/sampling/logits.hpp"
#include "engine/event.hpp"
#include "engine/request.hpp"

namespace turing {

// Sets up one request's draws. A draw depends on the tokens so far, the seed and the position, and on no
// running state of a random generator.
class Sampler {
 public:
  Sampler(Sampling options, std::span<const Token> prompt);

  // Valid until the next `accept`.
  Draw draw_at(int position) const;
  // Whether `accept` can change a draw.
  bool has_penalties() const {
    return options_.presence_penalty != 0 || options_.frequency_penalty != 0 ||
           options_.repetition_penalty != 1;
  }
  // Counts a token as part of the reply.
  void accept(Token token);

 private:
  struct Counts {
    size_t adjustment;  // its index
    int in_reply = 0;
    int in_window = 0;  // of the repetition penalty
  };

  Counts& counts_of(Token token);
  void count(Token token, int in_reply, int in_window);
  void enter_window(Token token);

  Sampling options_;
  uint64_t seed_;
  std::unordered_map<Token, Counts> seen_;
  std::vector<Adjustment> adjustments_;
  std::deque<Token> window_;  // kept only when it has a length
};

// Turns a row's logits into log-probabilities, after the working copy has gone on to other things.
class Scorer {
 public:
  // `logits` is a fresh copy of `row`, which is borrowed.
  Scorer(std::span<const float> row, const Logits& logits, int alternatives);

  TokenScore score(Token token) const;

 private:
  float logprob(Token token) const { return static_cast<float>(row_[token] - log_total_); }

  std::span<const float> row_;
  double log_total_;
  std::vector<Token> likeliest_;
};

}  // namespace turing
