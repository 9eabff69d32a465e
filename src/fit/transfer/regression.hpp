#pragma once

#include <vector>

#include "fit/transfer/observed.hpp"

namespace turing::transfer {

using Parts = std::vector<const Observed*>;

int width_of(std::span<const Observed* const> parts);

// Which tokens serve what: the held-out ones follow the others, and only every `step`-th of either is taken.
struct Split {
  int fitted;
  int held_out;
  int step = 1;
};

// Ridge regression of some features of each token on others, both centred and scaled.
class Regression {
 public:
  // outputs = decoder * encoder * inputs. The encoder's coordinates are uncorrelated and of about variance 1,
  // which suits their rounding to 8 bits.
  struct Factors {
    Array encoder;  // [rank, inputs]
    Array decoder;  // [outputs, rank]
  };

  // Errors are those of `gauged`, which may be a sample of the outputs.
  Regression(Parts inputs, const Observed& gauged, Split split, Algebra& algebra);

  // `ridge` is for each token. Gives the held-out squared error with the first input, the first two, and so
  // on.
  std::vector<double> errors(float ridge) const;
  // The solution for so many inputs, at the rank that keeps the most of what it predicts.
  Factors solve(int inputs, const Parts& outputs, float ridge, int rank) const;

 private:
  Parts inputs_;
  Split split_;
  Algebra& algebra_;
  int unknowns_;
  // [unknowns, unknowns + gauged + held-out tokens] the inputs' moments with themselves and with the gauged
  // features, and then the held-out inputs
  Array system_;
  Array held_out_;  // [held-out tokens, gauged]
};

}  // namespace turing::transfer
