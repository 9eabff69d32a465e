#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace turing::image {

// By Pillow's numbers, which processors' settings use.
enum class Filter : uint8_t { kLanczos = 1, kBilinear = 2, kBicubic = 3 };

// What each output along one axis takes from a run of inputs.
struct Taps {
  int first;
  std::span<const int16_t> weights;
  int shift;  // the weights sum to about 1 << shift
};

// The filter, widened to antialias when it shrinks, in fixed point. The rounding is that of PyTorch's
// resizing of bytes, so that results are the same.
class AxisWeights {
 public:
  AxisWeights(Filter filter, int inputs, int outputs);

  int most_taps() const { return most_taps_; }
  Taps operator[](int output) const {
    const auto [first, count] = runs_[output];
    return {first, std::span(weights_).subspan(static_cast<size_t>(output) * most_taps_, count), shift_};
  }

 private:
  struct Run {
    int first;
    int count;
  };

  int most_taps_;
  int shift_ = 0;
  std::vector<Run> runs_;
  std::vector<int16_t> weights_;  // [outputs, most_taps]
};

}  // namespace turing::image
