#pragma once

#include <vector>

#include "models/block_weights.hpp"

namespace turing::drafter {

// How a drafter is fitted. The defaults were chosen on held-out text of SmolLM2-360M's.
struct Recipe {
  BlockShape shape{.rank = 256, .state = 512, .hidden = 768, .layers = 1, .head_tokens = 12288};
  int epochs = 5;
  // A step's rows at each depth. The first roots are followed the furthest.
  std::vector<int> rows{192, 96, 48, 24};
  int sampled_one_in = 16;  // of the head's tokens that no row of a step expects

  // Text is scarce, and without these the network learns it by heart.
  float hidden_dropout = 0.25F;
  float token_dropout = 0.12F;
  float unit_dropout = 0.12F;
  float regression = 24;  // what the error in the model's next hidden state counts, beside the tokens' loss

  // Ascending, to the rank.
  std::vector<int> widths() const {
    std::vector<int> widths{shape.rank};
    while (widths.size() < 3 && widths.front() % 64 == 0) widths.insert(widths.begin(), widths.front() / 2);
    return widths;
  }
};

}  // namespace turing::drafter
