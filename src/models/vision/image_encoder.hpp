#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/tile.hpp"

namespace turing {

// How a model takes images.
struct VisionInfo {
  int tokens_in(const Bitmap& tile) const { return tile.width / token_pixels * (tile.height / token_pixels); }

  std::string family;
  int token_pixels = 0;  // the side of the square that becomes one token
  int tile_pixels = 0;   // the side of every tile; 0 where a tile is any whole number of such squares
  int most_tokens = 0;   // of one tile
  // A token is this many rows of the model's width. The first is its embedding, and the others are added to
  // it after the first layers, one each.
  int planes = 1;
  bool sees_both_ways = false;     // a tile's tokens attend to each other, so they share a step
  bool spatial_positions = false;  // they are turned by their row and column in the tile
  int64_t fixed_bytes = 0;         // of scratch
  int64_t long_piece_bytes = 0;    // of scratch, on top of that on a GPU
  int64_t token_bytes = 0;         // of scratch, for each token of the largest tile
};

// Some consecutive rows of a step that are tokens of one tile.
struct ImageRows {
  int first_row;
  int count;
  const float* values;  // [count, width] of the first plane, in host memory
  size_t plane_stride;
};

// Turns one tile at a time into tokens, a piece at a time, so that steps can run between the pieces. The
// result does not depend on where the work was cut.
class ImageEncoder {
 public:
  virtual ~ImageEncoder() = default;

  // Drops any tile in progress, and borrows this one until it is done.
  virtual void begin(const Bitmap& tile) = 0;
  // Does about this many multiplications, and always some, unless the tile is done sooner. Returns how many.
  virtual int64_t advance(int64_t multiplications) = 0;
  virtual bool done() const = 0;
  // [planes, tokens, width], with the tokens in reading order.
  virtual std::vector<float> take() = 0;
};

}  // namespace turing
