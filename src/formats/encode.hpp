#pragma once

#include <cstddef>
#include <span>

#include "base/element_type.hpp"

namespace turing {

// Stores `values`, a whole number of blocks. For a quantised type they must be within a Half's range.
void encode(ElementType type, std::span<const float> values, std::byte* stored);

}  // namespace turing
