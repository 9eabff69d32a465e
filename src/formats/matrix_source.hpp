#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "base/element_type.hpp"

namespace turing {

// A [rows, columns] weight matrix that is read a few rows at a time, so loading never holds two copies.
// Slicing, transposing and quantising are all one source wrapped around another.
struct MatrixSource {
  ElementType type;
  int rows;     // outputs
  int columns;  // inputs: a whole number of blocks
  // Writes `count` rows end to end. Called from several threads at once; may throw.
  std::function<void(int first_row, int count, std::byte* out)> read;

  int64_t row_bytes() const { return stored_bytes(type, columns); }
  int64_t bytes() const { return rows * row_bytes(); }
};

}  // namespace turing
