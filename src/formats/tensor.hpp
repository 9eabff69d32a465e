#pragma once

#include <vector>

#include "formats/matrix_source.hpp"
#include "formats/stored_tensor.hpp"

namespace turing {

// A stored tensor as families see it: a matrix is [outputs, inputs], and rotary pairs are half a head apart.
struct Tensor {
  StoredTensor stored;
  bool transposed = false;                    // stored as [inputs, outputs]
  int interleaved_head_width = 0;             // when not 0, each head's rotary pairs are stored as neighbours
  std::shared_ptr<const MappedFile> mapping;  // when not null, a matrix that lies there in panels
  // [inputs] what an error in each column costs, which steers quantisation; empty unless it was measured.
  std::vector<float> importance;
  float offset = 0;  // what the file added to a vector, and `floats` takes away
  // When set, the matrix lies in several tensors of the file, and `stored` has its type and shape, and
  // the place of its codes.
  std::function<MatrixSource()> gather;

  Shape shape() const;
  // As it is read. Fails, naming the stored type, unless Turing can read it.
  ElementType type() const;

  // A vector is a matrix of one column. The caller has checked `shape()` against sizes that fit an int.
  MatrixSource matrix() const;
  std::vector<float> floats() const;
};

}  // namespace turing
