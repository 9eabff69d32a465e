#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/element_type.hpp"

namespace turing {

class File;
class MappedFile;

// A [rows, columns] weight matrix that is read a few rows at a time, so loading never holds two copies.
// Slicing, transposing and quantising are all one source wrapped around another.
struct MatrixSource {
  ElementType type;
  int rows;     // outputs
  int columns;  // inputs: a whole number of blocks
  // Writes `count` rows end to end. Called from several threads at once; may throw.
  std::function<void(int first_row, int count, std::byte* out)> read;
  // Where a file holds the very same rows as packing.hpp's panels, a back end may use those in place.
  std::shared_ptr<const MappedFile> mapping;
  const std::byte* panels = nullptr;
  // Where a file holds just what `read` would write, from `offset` on, a device may fetch it from there.
  std::shared_ptr<const File> file;
  uint64_t offset = 0;

  int64_t row_bytes() const { return stored_bytes(type, columns); }
  int64_t bytes() const { return rows * row_bytes(); }
};

MatrixSource slice_rows(const MatrixSource& source, int first_row, int count);

// For floats only. Its first read brings in all of `source`, which is held for as long as the result is.
MatrixSource transpose(const MatrixSource& source);

// Reorders each head's rows from (x0, y0, x1, y1, ...) to (x0, x1, ..., y0, y1, ...).
MatrixSource separate_pairs(const MatrixSource& source, int head_width);
// The reverse.
MatrixSource interleave_pairs(const MatrixSource& source, int head_width);

// Reading fails, with the tensor's `name`, on a number that `type` cannot hold. `importance` is as for
// `encode`.
MatrixSource convert(const MatrixSource& source, ElementType type, std::string name,
                     std::vector<float> importance = {});

// Whether two matrices of one shape hold the same numbers.
bool same_numbers(const MatrixSource& a, const MatrixSource& b);

}  // namespace turing
