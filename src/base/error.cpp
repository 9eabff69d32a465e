#include "base/error.hpp"

#include <cstdio>
#include <cstdlib>

namespace turing {

void abort_on_broken(const char* claim) {
  fmt::print(stderr, "turing: broken invariant: {}\n", claim);
  std::abort();
}

}  // namespace turing
