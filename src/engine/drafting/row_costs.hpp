#pragma once

#include <array>
#include <map>
#include <vector>

#include "engine/event.hpp"

namespace turing {

// A step with drafts has no more rows than this. Up to here a GPU gives each row the bits that it has alone.
inline constexpr int kMostDraftedRows = 32;

// Learns what each further row adds to the time of a decoding step. Steps differ with the context and the
// machine's mood, so it compares only neighbours that served the same requests.
class RowCosts {
 public:
  // `first_guess` is a row's cost until one is measured. The first `warming_steps` of each shape are not.
  RowCosts(float first_guess, int warming_steps);

  // In steps of one row.
  float cost(int rows) const;
  // Of such a step; 0 until one is seen.
  double seconds() const { return seconds_; }

  // `requests` has one for each of the step's sequences, and so for each branch.
  void observe(int rows, std::vector<RequestId> requests, double seconds);
  // The next step has no neighbour.
  void interrupt() { requests_.clear(); }

 private:
  // What a row adds to the logarithm of the cost, as a Kalman filter with no covariances knows it.
  struct Increment {
    float mean = 0;
    float variance = 0;
  };

  Increment prior(int before) const;
  void compare(int rows, double seconds);

  float first_guess_;
  int warming_steps_;
  std::array<Increment, kMostDraftedRows> increments_;  // by the number of rows before it
  std::map<std::pair<int, size_t>, int> sightings_;     // by rows and sequences
  double seconds_ = 0;
  std::vector<RequestId> requests_;  // these three are of the latest step
  int rows_ = 0;
  double last_seconds_ = 0;
};

}  // namespace turing
