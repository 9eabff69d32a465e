#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace turing {

struct Bitmap {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// What a vision encoder sees at once: a picture, or a part of one, at the size that its model asks for.
struct Tile {
  using Digest = std::array<uint8_t, 32>;

  Bitmap pixels;
  Digest digest;  // a cryptographic hash of the size and the pixels, by which caches know the tile
};

}  // namespace turing
