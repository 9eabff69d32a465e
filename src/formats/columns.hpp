#pragma once

#include <cstddef>

#include "base/element_type.hpp"

// A quantised matrix laid out by its inputs, so that a product which leaves an input out need not read its
// codes. The blocks still run along the inputs, so every code and scale is the stored one.
//
// Each slice of 32 inputs holds a 16-bit scale for every output, in Q4_1 an offset for every output, and then
// a column of codes for each input. Q8_0's are in order. Of 4-bit codes, each 64 bytes hold a tile of 128
// outputs, in the order that interleaving two columns' bytes leaves them in: output 64h + 32n + 16p + 4q + j
// is nibble n of byte 16q + 8h + 2j + p.
namespace turing {

struct MatrixSource;

inline constexpr int kColumnTile = 128;  // outputs are padded with zeros to a multiple of this
inline constexpr int kSliceInputs = 32;

struct ColumnLayout {
  ElementType type;  // Q4_0, Q4_1 or Q8_0
  int outputs;       // with the padding
  int slices;
  size_t codes_at;  // in a slice
  size_t column_bytes;
  size_t slice_bytes;
  size_t bytes;
};

// Q4_0 for itself, Q4_1 for itself and Q4_K, and Q8_0 for the rest.
ElementType column_type(ElementType stored);
// The source itself where its codes are kept, and else rounded to Q8_0.
MatrixSource with_column_type(const MatrixSource& source);
// The share of a block of such a type that is codes.
double share_of_codes(ElementType type);

// `columns` is a multiple of 32.
ColumnLayout column_layout(ElementType stored, int rows, int columns);

// Writes the source's rows as the outputs from `first_output` on, which starts a tile.
void pack_columns(const MatrixSource& source, const ColumnLayout& layout, int first_output, std::byte* out);

}  // namespace turing
