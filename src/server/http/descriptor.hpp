#pragma once

#include <chrono>
#include <utility>

namespace turing::server {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point after(Seconds time, Clock::time_point start = Clock::now()) {
  return start + std::chrono::ceil<Clock::duration>(time);
}

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// A flag that a thread can wait for together with a socket.
class Signal {
 public:
  Signal();

  // Safe in a signal handler.
  void raise() const;
  void lower() const;
  bool is_raised() const;
  int number() const { return descriptor_.number(); }

 private:
  Descriptor descriptor_;
};

// For `poll`.
int milliseconds_until(Clock::time_point deadline);

}  // namespace turing::server
