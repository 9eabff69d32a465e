#include "server/http/descriptor.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/platform.hpp"
#include "server/problem.hpp"

namespace turing::server {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Signal::Signal() : descriptor_(open_flag()) {
  if (number() < 0) throw try_later(503, "the server has run out of file descriptors");
}

void Signal::raise() const { raise_flag(number()); }
void Signal::lower() const { lower_flag(number()); }

bool Signal::is_raised() const {
  pollfd flag{number(), POLLIN, 0};
  return poll(&flag, 1, 0) == 1;
}

int milliseconds_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, std::numeric_limits<int>::max()));
}

}  // namespace turing::server
