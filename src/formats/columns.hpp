#pragma once

#include <cstddef>

#include "base/element_type.hpp"

// A quantised matrix laid out by its inputs, so that a product which leaves an input out need not read its
// codes. The blocks still run along the inputs, so every code and scale is the stored one.
//
// Each slice of 32 inputs holds a 16-bit scale for every output, in Q4_1 an offset for every output, and then
// a column of codes for each input. Q8_0's are in order. Of 4-bit codes, each 64 bytes hold a tile of 128
// outputs, with output 16 * n + w in nibble n of 32-bit word w.
namespace turing {

struct MatrixSource;

inline constexpr int kColumnTile = 128;  // outputs are padded with zeros to a multiple of this
inline constexpr int kSliceInputs = 32;

struct ColumnLayout {
  ElementType type;  // Q4_0, Q4_1 or Q8_0
  int outputs;       // with the padding
  int slices;
  size_t codes_at;  // in a slice
  size_t column_stride;
  size_t slice_bytes;
  size_t bytes;
};

// Q4_0 for itself, Q4_1 for itself and Q4_K, and Q8_0 for the rest.
ElementType column_type(ElementType stored);
// The share of a block of such a type that is codes.
double share_of_codes(ElementType type);

// `columns` is a multiple of 32.
ColumnLayout column_layout(ElementType stored, int rows, int columns);

// Writes one tile of outputs to memory that starts as zeros.
void pack_column_tile(const MatrixSource& source, int tile, std::byte* out);

}  // namespace turing
