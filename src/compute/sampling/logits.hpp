#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "compute/sampling/draw.hpp"

namespace turing {

// A working copy of one row of logits, and vectorised passes over it. It knows the peak of each block of
// tokens, so a pass skips the blocks that lie below its floor. Results are the same on every processor.
//
// A token's weight is exp((logit - max) / temperature).
class Logits {
 public:
  // Fails when a logit is NaN or +inf, or when none is finite.
  void assign(std::span<const float> row);
  // Lets `change` alter the copy, and then checks it as `assign` does.
  void edit(FunctionRef<void(std::span<float>)> change);

  int size() const { return size_; }
  float operator[](Token token) const { return values_[token]; }
  float max() const { return max_; }

  // Of equal logits, both prefer the lower token.
  Token likeliest() const;
  std::vector<Token> likeliest(int count) const;
  // A floor that only the `count` largest logits reach, and those that tie with the last of them.
  float floor_of_top(int count) const;

  // The summed weights of the logits at or above `floor`.
  double mass(float floor, float temperature) const;
  struct Spread {
    float mass;
    float entropy;  // in nats
  };
  // Of all the logits at a temperature of 1, in one pass.
  Spread spread() const;
  // Draws one of the tokens at or above `floor` in proportion to its weight. Each token's luck depends on
  // `key` and on nothing else, so raising the floor changes the result only by excluding it.
  Token draw(float floor, float temperature, uint64_t key) const;

 private:
  void survey(const char* subject);

  int size_ = 0;
  float max_ = 0;
  std::vector<float> values_;  // padded to whole blocks with -inf
  std::vector<float> peaks_;
};

// Alters `logits`, and fails as `edit` does.
Token choose(Logits& logits, const Draw& draw);

}  // namespace turing
