#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "base/token.hpp"
#include "compute/operands.hpp"

namespace turing {

// What a request's bias and penalties do to one token's logit.
struct Adjustment {
  constexpr float applied_to(float logit) const {
    logit += bias;
    return (logit > 0 ? logit / repetition : logit * repetition) - penalty;
  }

  Token token;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;
};

struct Filters {
  float temperature = 1;  // 0 takes the likeliest token, and of equals the lowest
  int top_k = 0;
  float top_p = 1;
  float log_min_p = -std::numeric_limits<float>::infinity();
};

// All that decides one token, beside the logits. It borrows its arrays.
struct Draw {
  // A bit for each token, 0 past the end. Without it all are allowed.
  std::optional<std::span<const uint64_t>> allowed;
  std::span<const Token> end_tokens;  // on which `may_end` alone decides
  bool may_end = true;
  std::span<const Adjustment> adjustments;  // of different tokens
  Filters filters;
  uint64_t key = 0;  // of each token's luck
};

// Makes draws where the logits are, so that only tokens come to the host. `choose` in logits.hpp is its
// specification.
class Chooser {
 public:
  struct Choice {
    int row;
    Draw draw;
    // The result. Without one the row is left to the host, which can name what is wrong with it.
    std::optional<Token> token;
  };

  virtual ~Chooser() = default;

  // Waits, like a download. The logits stay as they are.
  virtual void choose(Rows logits, std::span<Choice> choices) = 0;
};

}  // namespace turing
