#include "compute/backend.hpp"

namespace turing {

void Backend::project(const NormedRows& input, std::span<const Projection> projections) {
  normalize(input.scratch, input.rows, input.norm);
  for (const auto& [linear, output] : projections) multiply(output, input.scratch, linear, Write::kReplace);
}

void Backend::project_gated(const GatedArgs& args) {
  const Projection both[] = {{args.gate, args.output}, {args.up, args.scratch}};
  project(args.input, both);
  activate(args.output, args.activation, args.scratch.data);
}

void Backend::place(const PlaceArgs& args, const Batch& batch) {
  const int head_width = args.cache.shape.head_width;
  const auto prepare = [&](Rows rows, const Norm* norm) {
    if (norm != nullptr) normalize(rows.split(head_width), rows.split(head_width), *norm);
    if (args.rotary != nullptr) rotate(rows, head_width, *args.rotary, batch);
  };
  prepare(args.queries, args.query_norm);
  prepare(args.keys, args.key_norm);
  store(args.cache, args.keys, args.values, batch);
}

}  // namespace turing
