#pragma once

#include <cstddef>
#include <span>

#include "base/element_type.hpp"

namespace turing {

// Fills `out`, a whole number of blocks, with the numbers that `stored` holds.
void decode(ElementType type, const std::byte* stored, std::span<float> out);

}  // namespace turing
