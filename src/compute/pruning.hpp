#pragma once

#include <memory>
#include <span>

#include "compute/operands.hpp"
#include "formats/matrix_source.hpp"

namespace turing {

// Both widths are multiples of 32.
struct PrunedSources {
  MatrixSource gate;
  MatrixSource up;
  MatrixSource down;
};

// Those matrices, with the numbers that formats/columns.hpp gives them, wherever their back end keeps them.
class PrunedWeights {
 public:
  virtual ~PrunedWeights() = default;
};

// down(cut(activation(gate(x)) * up(x))), where x = cut(norm(input)). A cut zeroes each value whose magnitude
// is below its channel's cutoff, so a NaN passes.
struct PrunedArgs {
  Rows output;  // the shape of the input, and apart from it
  NormedRows input;
  std::span<const int32_t> rows;  // the only ones that are computed and written
  const PrunedWeights& weights;
  const float* gate_bias;  // each may be null
  const float* up_bias;
  const float* down_bias;
  Activation activation;
  const float* input_cutoffs;
  const float* hidden_cutoffs;
  Rows hidden;  // a row for each of `rows`; afterwards it holds what the second cut was given
};

// Products that leave out the inputs that are small in a row, and do not read their weights.
class Pruning {
 public:
  virtual ~Pruning() = default;

  // Before `Backend::reserve`.
  virtual std::unique_ptr<PrunedWeights> load(const PrunedSources& sources) = 0;

  // Against 4-bit codes, what is left of an input may be rounded to 8 bits in blocks of 32.
  virtual void feed_forward(const PrunedArgs& args) = 0;
};

}  // namespace turing
