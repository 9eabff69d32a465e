#pragma once

#include <span>
#include <vector>

#include "base/platform.hpp"
#include "base/token.hpp"
#include "compute/operands.hpp"
#include "formats/matrix_source.hpp"

namespace turing {

// An embedding table that no back end holds. Its rows are looked up before a step, and uploaded.
class HostTable final : public Matrix {
 public:
  explicit HostTable(const MatrixSource& source);

  // [tokens, columns]
  std::vector<float> look_up(std::span<const Token> tokens) const;

 private:
  int64_t row_bytes_;
  VirtualMemory stored_;
};

}  // namespace turing
