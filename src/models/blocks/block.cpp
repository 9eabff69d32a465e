#include "models/blocks/block.hpp"

namespace turing {

void project(Backend& backend, const NormedRows& input, NormPlace place,
             std::span<const Projection> projections) {
  if (place == NormPlace::kBranch) return backend.project(input, projections);
  backend.normalize(input.rows, input.rows, input.norm);
  for (const auto& [linear, output] : projections)
    backend.multiply(output, input.rows, linear, Write::kReplace);
}

}  // namespace turing
