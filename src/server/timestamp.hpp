#pragma once

#include <chrono>
#include <string>

namespace turing::server {

// RFC 3339, in UTC and to the microsecond: "2026-05-04T03:02:01.000000Z".
std::string timestamp(std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

}  // namespace turing::server
