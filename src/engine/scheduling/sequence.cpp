#include "engine/scheduling/sequence.hpp"

namespace turing {
namespace {

const TileSpan* last_begun(const std::vector<TileSpan>& tiles, int position) {
  const auto next = std::ranges::upper_bound(tiles, position, {}, &TileSpan::first);
  return next == tiles.begin() ? nullptr : &next[-1];
}

}  // namespace

const TileSpan* Sequence::tile_at(int position) const {
  const TileSpan* tile = last_begun(tiles, position);
  return tile != nullptr && position < tile->end() ? tile : nullptr;
}

std::array<int32_t, kAxes> Sequence::coordinates_of(int position) const {
  const TileSpan* tile = last_begun(tiles, position);
  if (tile != nullptr && position < tile->end()) {
    const int index = position - tile->first;
    return {tile->origin, tile->origin + index / tile->columns, tile->origin + index % tile->columns};
  }
  if (tile != nullptr) position += tile->origin + std::max(tile->rows, tile->columns) - tile->end();
  return {position, position, position};
}

void Sequence::add_tile(TileSpan tile) {
  tile.origin = coordinates_of(tile.first)[0];
  std::fill(tokens.begin() + tile.first, tokens.begin() + tile.end(), tile.key);
  tiles.push_back(tile);
}

}  // namespace turing
