#include "server/timestamp.hpp"

#include <fmt/chrono.h>

namespace turing::server {

std::string timestamp(std::chrono::system_clock::time_point time) {
  using namespace std::chrono;
  const auto whole = floor<seconds>(time);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(system_clock::to_time_t(whole)),
                     floor<microseconds>(time - whole).count());
}

}  // namespace turing::server
