#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "models/blocks/mlp.hpp"
#include "models/geometry.hpp"
#include "models/weights.hpp"

namespace turing {

// Rows of patches in one piece of an encoder's work, at most.
inline constexpr int kPieceRows = 512;
// The same on a back end that has room for long products.
inline constexpr int kLongPieceRows = 4096;
inline constexpr int kMaxMerge = 16;
// Of a tile whose tokens see each other. A step has that many rows to spare, whatever else runs.
inline constexpr int kMaxTokensInOneStep = 256;

// What a vision family builds: a stem, a transformer over the patches, and projectors that make one token of
// each square of `merge` by `merge` patches.
struct VisionTower {
  struct Layer {
    Norm norm;
    Linear query;
    Linear key;
    Linear value;
    Linear output;
    Mlp::Parts mlp;
  };

  struct Projector {
    int after_layers;
    std::optional<Norm> patch_norm;
    bool averages = false;  // a square's patches; else they are laid end to end
    std::optional<Norm> token_norm;
    std::vector<Linear> linears;  // with the exact GELU between them
  };

  int group() const { return merge * merge; }
  int patch_values() const { return 3 * patch * patch; }
  int long_piece_rows(int tile_tokens) const {
    return static_cast<int>(std::clamp<int64_t>(int64_t{tile_tokens} * group(), kPieceRows, kLongPieceRows));
  }

  VisionInfo info;  // its family sets the tile's side, the most tokens and the two flags
  int width;
  int heads;
  int patch;
  int merge;
  std::array<float, 3> pixel_scale;  // a byte of a colour becomes byte * scale + offset
  std::array<float, 3> pixel_offset;
  Linear stem;  // at full rank, with its two factors multiplied out
  // [side, side, width]. Where every tile has just that many patches, the back end holds it. Otherwise the
  // host does, and stretches it over each tile.
  const float* fixed_positions = nullptr;
  std::vector<float> positions;
  int position_side;
  std::optional<Rotary> rotary;
  std::vector<Layer> layers;
  std::vector<Projector> projectors;  // one for each plane
};

// Gives the tower its sizes from `vision_config`, and its pixels' scale from the image processor.
void read_tower_sizes(const Settings& settings, VisionTower& tower);
// What follows from the rest of the tower.
VisionInfo describe_tower(const VisionTower& tower);

// For tiles of up to `most_tokens`, before the back end reserves. Borrows the tower.
std::unique_ptr<ImageEncoder> make_image_encoder(const VisionTower& tower, Backend& backend, int most_tokens);

}  // namespace turing
