#pragma once

#include <deque>

#include "engine/scheduling/step_plan.hpp"

namespace turing {

// Learns from the time that steps take how much other work may join the interactive streams, so that each
// of their tokens still comes within the target. Now and then it asks for a plain step, of the streams
// alone, to know what they cost.
class Pacer {
 public:
  // A `target_seconds` of 0 stands for a multiple of a plain step. `row` is the least work of one row.
  Pacer(double target_seconds, Work row) : target_seconds_(target_seconds), row_(row) {}

  Work allowance(int streams) const;
  // Returns whether to shed a request of a lower lane: the target keeps being missed although those lanes
  // have yielded all they can, and would be met without them.
  bool observe(const StepMix& mix, double seconds);

 private:
  bool wants_plain_step(int streams) const;
  double target(double plain) const;
  double slack() const;
  void learn(Work extra, double seconds);
  bool keeps_missing(const StepMix& mix, double seconds);

  double target_seconds_;
  Work row_;
  std::deque<double> plain_seconds_;  // the latest few, all with `plain_streams_`
  int plain_streams_ = 0;
  int steps_since_plain_ = 0;
  double work_per_second_ = 0;  // of the time by which a step may exceed a plain one; 0 until known
  int misses_ = 0;              // in a row
};

}  // namespace turing
