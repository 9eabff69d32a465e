#pragma once

#include "base/thread_pool.hpp"
#include "compute/operands.hpp"
#include "formats/matrix_source.hpp"

namespace turing::cpu {

// A matrix repacked, losslessly, into panels. Zeros pad its last panel and last slice.
class PackedMatrix final : public Matrix {
 public:
  // Bytes that `source` takes once packed.
  static size_t size_of(const MatrixSource& source);

  // Packs `source` into `memory`, which is zeroed, 64-byte aligned and borrowed.
  PackedMatrix(const MatrixSource& source, std::byte* memory, ThreadPool& pool);

  const std::byte* panel(int index) const { return memory_ + index * panel_bytes; }

  const int panels;
  const size_t panel_bytes;

 private:
  std::byte* memory_;
};

}  // namespace turing::cpu
