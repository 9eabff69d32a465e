#pragma once

#include <cstdint>
#include <vector>

#include "formats/random_blocks.hpp"

namespace turing {

// Uniform in [-magnitude, magnitude].
std::vector<float> random_floats(size_t count, uint32_t seed, float magnitude = 1);

}  // namespace turing
