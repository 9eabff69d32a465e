#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compute/operands.hpp"
#include "formats/matrix_source.hpp"

namespace turing {

// The CPU's help to a GPU that has no room for some matrices. Every pointer is in the host's memory.
class HostProducts {
 public:
  virtual ~HostProducts() = default;

  // Fills `panels` as formats/packing.hpp packs them. The result borrows them.
  virtual std::unique_ptr<Matrix> pack(const MatrixSource& source, std::byte* panels) = 0;
  // After the last matrix.
  virtual void reserve(int rows) = 0;

  virtual void multiply(Rows input, std::span<const Projection> projections) = 0;
};

using MakeHostProducts = std::function<std::unique_ptr<HostProducts>()>;

}  // namespace turing
