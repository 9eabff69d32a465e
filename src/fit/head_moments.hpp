#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compute/operands.hpp"
#include "models/cache_basis.hpp"

namespace turing {

// One layer's attention over a whole text, which starts at position 0.
struct AttentionSample {
  Rows queries;
  Rows keys;
  Rows values;
  float scale;
  const float* sinks;                // as in `AttendArgs`
  std::span<const double> leverage;  // [rows] the harm of a unit of squared error in the layer's output
  // Of each rotary pair, and how much further on the text might have stood.
  std::span<const double> frequencies;
  int spare_positions;
};

// What a key head's basis is fitted to: its keys and values, and how their errors would reach the output.
class HeadMoments {
 public:
  HeadMoments(int head, int group, int width);

  void add(const AttentionSample& sample);
  // `output` is the layer's whole output matrix. Where scores or weights may not all be shifted alike,
  // nothing is centred. Fails unless all was finite.
  std::pair<HeadBasis, HeadBasis> solve(Rows output, bool centres_keys, bool centres_values) const;

 private:
  int head_;
  int group_;
  int width_;
  int samples_ = 0;
  // Sums of weighted outer products, each of a vector with a 1 after it.
  std::vector<double> keys_;
  std::vector<double> values_;
  std::vector<std::vector<double>> queries_;  // by query head
};

}  // namespace turing
