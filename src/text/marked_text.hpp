#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace turing {

// A rendered prompt that remembers which bytes came from messages and tools rather than from the
// template. A control token's spelling that touches those bytes stays text.
struct MarkedText {
  struct Range {
    size_t begin;
    size_t end;
  };

  std::string text;
  std::vector<Range> quoted;  // ascending, disjoint and not empty
};

}  // namespace turing
