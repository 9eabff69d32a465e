#include "models/blocks/block.hpp"

namespace turing {

void project(Backend& backend, const NormedRows& input, NormPlace place,
             std::span<const Projection> projections) {
  if (place == NormPlace::kBranch) return backend.project(input, projections);
  if (place == NormPlace::kStream) backend.normalize(input.rows, input.rows, input.norm);
  for (const auto& [linear, output] : projections)
    backend.multiply(output, input.rows, linear, Write::kReplace);
}

void add_branch(Backend& backend, Rows x, Rows hidden, const Linear& linear, const BranchEnd& end,
                Rows spare) {
  if (!end.norm && end.scaling.changes_nothing()) return backend.multiply(x, hidden, linear, Write::kAdd);
  backend.multiply(spare, hidden, linear, Write::kReplace);
  if (end.norm) backend.normalize(spare, spare, *end.norm);
  backend.scale(x, spare, end.scaling, Write::kAdd);
}

}  // namespace turing
