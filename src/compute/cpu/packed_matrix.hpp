#pragma once

#include "base/arithmetic.hpp"
#include "compute/operands.hpp"
#include "formats/packing.hpp"

namespace turing::cpu {

// A matrix in the panels of formats/panels.hpp. Its memory is 64-byte aligned and borrowed.
class PackedMatrix final : public Matrix {
 public:
  // Over panels that are packed already, or will be before they are read.
  PackedMatrix(ElementType type, int rows, int columns, const std::byte* packed)
      : Matrix(type, rows, columns),
        panels(divide_up(rows, kPanelRows)),
        panel_bytes(turing::panel_bytes(type, columns)),
        memory_(packed) {}

  const std::byte* panel(int index) const { return memory_ + index * panel_bytes; }

  const int panels;
  const size_t panel_bytes;

 private:
  const std::byte* memory_;
};

}  // namespace turing::cpu
