#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace turing {

// Bad input or a failure outside the program. The message is one line that names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void abort_on_broken(const char* claim);

// For what no input can cause: a false claim is a bug, and aborts.
inline void invariant(bool holds, const char* claim) {
  if (!holds) abort_on_broken(claim);
}

}  // namespace turing
