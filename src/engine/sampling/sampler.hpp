#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "engine/event.hpp"
#include "engine/request.hpp"
#include "engine/sampling/logits.hpp"

namespace turing {

// Chooses one request's tokens. The choice depends on the logits, the tokens so far, the seed and the
// position, and on no running state of a random generator.
class Sampler {
 public:
  Sampler(Sampling options, std::span<const Token> prompt);

  // Chooses the token at `position` and counts it as part of the reply. Alters `logits`.
  Token sample(Logits& logits, int position, std::span<const Token> banned = {});

 private:
  struct Counts {
    int in_reply = 0;
    int in_window = 0;  // of the repetition penalty
  };

  void enter_window(Token token);
  bool penalises() const;
  void adjust(std::span<float> logits) const;
  Token draw(const Logits& logits, uint64_t key) const;

  Sampling options_;
  uint64_t seed_;
  std::unordered_map<Token, Counts> seen_;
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
