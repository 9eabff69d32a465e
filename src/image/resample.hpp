#pragma once

#include "base/tile.hpp"
#include "image/filter.hpp"
#include "image/geometry.hpp"

namespace turing::image {

// A region of a picture at another size: first across, then down, rounded to bytes after each. An axis that
// keeps its length is left alone.
Bitmap resample(const Bitmap& picture, Region region, Size size, Filter filter);

}  // namespace turing::image
