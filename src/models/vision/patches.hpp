#pragma once

#include <span>

#include "models/vision/tower.hpp"

namespace turing {

// A tile's patches in the encoder's order: token by token, and within a token's square row by row. Merging
// neighbours is then no more than reading consecutive rows as one.
class Patches {
 public:
  struct Place {
    int row;
    int column;
  };

  Patches(const VisionTower& tower, const Bitmap& tile)
      : tower_(tower), tile_(tile), rows_(tile.height / tower.patch), columns_(tile.width / tower.patch) {}

  int count() const { return rows_ * columns_; }
  Place place_of(int patch) const;

  // Both fill rows in host memory, from patch `first` on.
  // [3, patch, patch] normalised pixels.
  void write_pixels(int first, Rows out) const;
  // The table of positions, interpolated bilinearly between its corners.
  void write_positions(int first, Rows out) const;

 private:
  const VisionTower& tower_;
  const Bitmap& tile_;
  int rows_;
  int columns_;
};

}  // namespace turing
