#pragma once

#include <cstdint>
#include <vector>

#include "formats/matrix_source.hpp"

namespace turing {

// Uniform in [-magnitude, magnitude].
std::vector<float> random_floats(size_t count, uint32_t seed, float magnitude = 1);

// Weights of magnitude about 1 / sqrt(columns), whose codes and part scales take every value.
MatrixSource random_matrix(ElementType type, int rows, int columns, uint32_t seed);

}  // namespace turing
