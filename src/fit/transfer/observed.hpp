#pragma once

#include <span>
#include <vector>

#include "base/half.hpp"
#include "fit/algebra.hpp"

namespace turing::transfer {

// Some features of each token of a text: a layer's keys and values, say.
struct Observed {
  int width() const { return static_cast<int>(mean.size()); }

  void append(std::span<const float> features);
  // Sets `mean` and `variance` from the first `rows`.
  void centre(int rows);
  // Fills `to` with every `step`-th row from the `first` on, centred and scaled.
  void read(View to, int first, int step) const;

  std::vector<Half> numbers;  // [tokens, width]
  std::vector<float> mean;
  std::vector<float> scale;
  std::vector<float> variance;
};

// Every `step`-th feature of these, side by side.
Observed sample_features(std::span<const Observed* const> parts, int step);

}  // namespace turing::transfer
