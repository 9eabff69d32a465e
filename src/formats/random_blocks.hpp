#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/matrix_source.hpp"

// Weights of any element type, whether or not we can encode it, for checks and benchmarks.
namespace turing {

// Any bytes are valid codes. This sets the floats among a block's bytes, so that its numbers are of the order
// of `magnitude`, which may be negative. A type of floats becomes that number.
void set_magnitude(ElementType type, std::byte* block, float magnitude);

// Weights of magnitude about 1 / sqrt(columns), whose codes and part scales take every value.
MatrixSource random_matrix(ElementType type, int rows, int columns, uint32_t seed);

}  // namespace turing
