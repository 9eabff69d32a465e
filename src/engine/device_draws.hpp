#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/drafting/draft.hpp"
#include "engine/reply.hpp"

namespace turing {

// The draws that a device can make at the end of its step, in one trip. Each node of a draft gets the draw
// that its reply would make there, so only tokens come to the host, and the host only compares them.
class DeviceDraws {
 public:
  // For the output `row`, which predicts `position`, and those of `draft`, which may be null. Leaves out a
  // row whose mask is late or has failed.
  void add(int row, int position, const Reply& reply, const Draft* draft, Deadline deadline);

  std::span<Chooser::Choice> choices() { return choices_; }

 private:
  std::vector<Chooser::Choice> choices_;
  std::deque<Sampler> samplers_;  // that draws borrow from
};

}  // namespace turing
