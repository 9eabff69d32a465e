#pragma once

#include <cstdint>

namespace turing::image {

struct Size {
  int width = 0;
  int height = 0;

  int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

struct Region {
  Size size;
  int left = 0;
  int top = 0;
};

// Of a PDF's page, at 72 to the inch.
struct Points {
  double width;
  double height;
};

}  // namespace turing::image
