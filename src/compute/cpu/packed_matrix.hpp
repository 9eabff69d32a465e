#pragma once

#include "base/thread_pool.hpp"
#include "compute/operands.hpp"
#include "formats/packing.hpp"

namespace turing::cpu {

// A matrix in the panels of formats/panels.hpp. Its memory is 64-byte aligned and borrowed.
class PackedMatrix final : public Matrix {
 public:
  // Bytes that `source` takes once packed.
  static size_t size_of(const MatrixSource& source);

  // Over panels that are packed already, or will be before they are read.
  PackedMatrix(ElementType type, int rows, int columns, const std::byte* packed);
  // Packs `source` into `memory`.
  PackedMatrix(const MatrixSource& source, std::byte* memory, ThreadPool& pool);

  const std::byte* panel(int index) const { return memory_ + index * panel_bytes; }

  const int panels;
  const size_t panel_bytes;

 private:
  const std::byte* memory_;
};

}  // namespace turing::cpu
