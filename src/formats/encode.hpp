#pragma once

#include <cstddef>
#include <span>

#include "base/element_type.hpp"

namespace turing {

// Stores `values`, a whole number of blocks. For a quantised type they must be within a Half's range.
// `importance` is empty, or says what each value's squared error costs; none is negative.
void encode(ElementType type, std::span<const float> values, std::byte* stored,
            std::span<const float> importance = {});

}  // namespace turing
