#pragma once

#include "compute/operands.hpp"

namespace turing {

inline constexpr int kMaxStreams = 8;

// Manifold-constrained hyper-connections: how a row's logits become weights on its n residual streams. With
// z = logit * scale + bias, and a scale for each of the three parts,
//   n logits give what is read of each stream:    sigmoid(z) + epsilon;
//   n more, what is written to each:              2 * sigmoid(z);
//   n * n more, what stream i passes to stream j: softmax over j of z, + epsilon, and then `rounds` of
// Sinkhorn's iteration. Each divides the rows, then the columns, by their sums + epsilon; the first leaves
// the rows alone.
struct StreamMixing {
  int streams;
  const float* scales = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  int rounds = 1;

  constexpr int logit_count() const { return streams * (2 + streams); }
};

// A back end's operations on a residual of several streams, which lie side by side in each row.
class Streams {
 public:
  virtual ~Streams() = default;

  // Every stream becomes `input`.
  virtual void spread(Rows streams, Rows input) = 0;
  // Needs only the first part of the logits. Without their data, it takes the mean.
  virtual void read(Rows output, Rows streams, Rows logits, const StreamMixing& mixing) = 0;
  // Each stream becomes what all pass to it, plus its share of `branch`.
  virtual void write(Rows streams, Rows branch, Rows logits, const StreamMixing& mixing) = 0;
};

}  // namespace turing
