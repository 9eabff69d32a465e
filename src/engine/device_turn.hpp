#pragma once

#include <chrono>
#include <string>

namespace turing {

// The use of a device, which the engines of a process share: two that stepped at once would spin for each
// other's cores. Whoever has had the least time goes next, so long steps do not buy a larger share.
class DeviceTurn {
 public:
  // Waits for the first turn.
  explicit DeviceTurn(const std::string& device);
  DeviceTurn(const DeviceTurn&) = delete;
  DeviceTurn& operator=(const DeviceTurn&) = delete;
  ~DeviceTurn();

  // Lets the others catch up, and waits for the next turn. The time just used counts `price` times.
  void pass(int price);

 private:
  using Clock = std::chrono::steady_clock;
  struct Line;

  static Line& line_of(const std::string& device);

  Line& line_;
  Clock::duration used_{};
  Clock::time_point since_;
};

}  // namespace turing
