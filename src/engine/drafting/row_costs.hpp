#pragma once

#include <array>
#include <vector>

#include "engine/event.hpp"

namespace turing {

// A step with drafts has no more rows than this. Up to here a GPU gives each row the bits that it has alone.
inline constexpr int kMostDraftedRows = 32;

// Learns what each further row adds to the time of a decoding step. Steps differ with the context and the
// machine's mood, so it compares only neighbours that served the same requests.
class RowCosts {
 public:
  RowCosts();

  // In steps of one row.
  float cost(int rows) const;
  // Of such a step; 0 until one is seen.
  double seconds() const { return seconds_; }

  void observe(int rows, std::vector<RequestId> requests, double seconds);
  // The next step has no neighbour.
  void interrupt() { requests_.clear(); }

 private:
  // What a row adds to the logarithm of the cost, as a Kalman filter with no covariances knows it.
  struct Increment {
    float mean = 0;
    float variance = 0;
  };

  std::array<Increment, kMostDraftedRows> increments_;  // by the number of rows before it
  double seconds_ = 0;
  std::vector<RequestId> requests_;  // these three are of the latest step
  int rows_ = 0;
  double last_seconds_ = 0;
};

}  // namespace turing
