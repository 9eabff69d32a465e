#include "compute/cuda/expert_layout.hpp"

#include "base/error.hpp"
#include "compute/cuda/footprint.hpp"
#include "formats/packing.hpp"

namespace turing::cuda {

Tiles ExpertLayout::Part::tiles_in(std::byte* expert) const {
  return {expert + tiles_at, type, rows, divide_up(columns, kChunkColumns)};
}

ExpertLayout::ExpertLayout(const ExpertParts& layer) {
  const auto [gate, up, down] = layer.sources(0);
  const auto next = [&](ElementType type, int rows, int columns) {
    const Part part{type, rows, columns, tile_bytes, panel_bytes};
    tile_bytes += matrix_footprint(type, rows, columns);
    panel_bytes += packed_bytes(type, rows, columns);
    return part;
  };
  const int width = layer.router.matrix->columns;
  parts = {next(gate.type, layer.hidden, width), next(up.type, layer.hidden, width),
           next(down.type, width, layer.hidden)};
}

std::array<MatrixSource, 3> ExpertLayout::sources(const ExpertParts& layer, int expert) const {
  const auto [gate, up, down] = layer.sources(expert);
  std::array all{gate, up, down};
  for (size_t i = 0; i < all.size(); ++i) {
    invariant(
        all[i].type == parts[i].type && all[i].rows == parts[i].rows && all[i].columns == parts[i].columns,
        "a layer's experts are alike");
  }
  return all;
}

}  // namespace turing::cuda
