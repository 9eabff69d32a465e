#pragma once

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
  Token sample(Logits& logits, int position);

 private:
  bool penalises() const;
  void adjust(std::span<float> logits) const;
  Token draw(const Logits& logits, uint64_t key) const;

  Sampling options_;
  uint64_t seed_;
  std::unordered_map<Token, int> seen_;  // times in the reply; 0 for a token that only the prompt holds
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
