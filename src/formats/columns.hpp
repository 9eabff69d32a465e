#pragma once

#include <cstddef>

#include "base/element_type.hpp"

// A quantised matrix laid out by its inputs, so that a product which leaves an input out need not read its
// codes. The blocks still run along the inputs, so every 4-bit code and scale is the stored one.
//
// Scales are read whatever is left out. So 8-bit codes, which can bear it, are rounded to one scale for a run
// of 8 slices of 32 inputs; for 4-bit codes a run is one slice. Each run holds a 16-bit scale for every
// output, in Q4_1 an offset for every output, and then a column of codes for each input. Q8_0's are in order.
// Of 4-bit codes, each 64 bytes hold a tile of 128 outputs, in the order that interleaving two columns' bytes
// leaves them in: output 64h + 32n + 16p + 4q + j is nibble n of byte 16q + 8h + 2j + p.
namespace turing {

struct MatrixSource;

inline constexpr int kColumnTile = 128;  // outputs are padded with zeros to a multiple of this
inline constexpr int kSliceInputs = 32;
inline constexpr int kByteRunSlices = 8;

struct ColumnLayout {
  __attribute__((always_inline)) constexpr size_t scales_at(int slice) const {
    return slice / run * (scale_bytes + run * kSliceInputs * column_bytes);
  }
  __attribute__((always_inline)) constexpr size_t codes_at(int slice) const {
    return scales_at(slice) + scale_bytes + slice % run * kSliceInputs * column_bytes;
  }

  constexpr size_t code_bytes() const { return size_t{kSliceInputs} * slices * column_bytes; }

  ElementType type;  // Q4_0, Q4_1 or Q8_0
  int outputs;       // with the padding
  int slices;
  int run;
  size_t scale_bytes;
  size_t column_bytes;
  size_t bytes;
};

// Q4_0 for itself, Q4_1 for itself and Q4_K, and Q8_0 for the rest.
ElementType column_type(ElementType stored);
// The source itself where its codes are kept, and else rounded to Q8_0 with one scale a run.
MatrixSource with_column_type(const MatrixSource& source);

// `columns` is a multiple of 32.
ColumnLayout column_layout(ElementType stored, int rows, int columns);

// Writes the source's rows as the outputs from `first_output` on, which starts a tile.
void pack_columns(const MatrixSource& source, const ColumnLayout& layout, int first_output, std::byte* out);

}  // namespace turing
