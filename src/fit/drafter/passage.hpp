#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/half.hpp"
#include "base/token.hpp"

namespace turing::drafter {

struct Likely {
  Token token = 0;
  float probability = 0;
};

// The model's likeliest tokens at one position, descending.
using Prediction = std::array<Likely, 8>;

// A prompt, the model's reply, and what the model had in mind as it chose each token of that.
struct Passage {
  std::vector<Token> tokens;
  int prompt_size = 0;
  std::vector<Prediction> predictions;  // [reply]
  std::vector<Half> hidden;             // [reply, width], each row with a mean square of 1

  int reply_size() const { return static_cast<int>(predictions.size()); }
  Token reply(int index) const { return tokens[prompt_size + index]; }
  // Up to that token of the reply, and with it.
  std::span<const Token> through(int index) const { return std::span(tokens).first(prompt_size + index + 1); }

  void read_hidden(int index, std::span<float> to) const {
    for (size_t i = 0; i < to.size(); ++i) to[i] = to_float(hidden[index * to.size() + i]);
  }
};

struct Corpus {
  std::vector<Passage> training;  // sampled
  std::vector<Passage> held_out;  // greedy
};

}  // namespace turing::drafter
