#pragma once

#include <string>
#include <vector>

#include "base/tile.hpp"
#include "image/filter.hpp"
#include "image/geometry.hpp"

namespace turing::image {

// How a model sees a picture, which follows from the picture's size alone.
struct Layout {
  // A region of the resized picture, which is resized again to be a tile.
  struct Cut {
    std::string text_before;
    Region region;
    Size size;
    int tokens = 0;
  };

  Filter filter;
  std::vector<Size> resizes;  // of the whole picture, in turn
  std::vector<Cut> cuts;
  std::string text_after;
};

// One for each cut.
std::vector<Tile> cut_tiles(Bitmap picture, const Layout& layout);

}  // namespace turing::image
