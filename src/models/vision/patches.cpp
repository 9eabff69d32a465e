#include "models/vision/patches.hpp"

#include <algorithm>

namespace turing {
namespace {

// Where one of `count` evenly spread points falls among `side` entries.
struct Between {
  Between(int index, int count, int side) {
    const int span = std::max(count - 1, 1);
    const int64_t scaled = int64_t{index} * (side - 1);
    low = static_cast<int>(scaled / span);
    high = std::min(low + 1, side - 1);
    share = static_cast<float>(scaled % span) / static_cast<float>(span);
  }

  float blend(float at_low, float at_high) const { return at_low + share * (at_high - at_low); }

  int low;
  int high;
  float share;
};

}  // namespace

Patches::Place Patches::place_of(int patch) const {
  const int merge = tower_.merge, token = patch / tower_.group(), within = patch % tower_.group();
  const int token_columns = columns_ / merge;
  return {token / token_columns * merge + within / merge, token % token_columns * merge + within % merge};
}

void Patches::write_pixels(int first, Rows out) const {
  const size_t side = tower_.patch;
  for (int index = 0; index < out.count; ++index) {
    const auto [row, column] = place_of(first + index);
    float* value = out.row(index);
    for (int colour = 0; colour < 3; ++colour) {
      const float scale = tower_.pixel_scale[colour], offset = tower_.pixel_offset[colour];
      for (size_t y = row * side; y < (row + 1) * side; ++y) {
        const uint8_t* line = &tile_.rgb[(y * tile_.width + column * side) * 3 + colour];
        for (size_t x = 0; x < side; ++x) *value++ = static_cast<float>(line[3 * x]) * scale + offset;
      }
    }
  }
}

void Patches::write_positions(int first, Rows out) const {
  const int side = tower_.position_side;
  const auto entry = [&](size_t row, size_t column) {
    return &tower_.positions[(row * side + column) * out.width];
  };
  for (int index = 0; index < out.count; ++index) {
    const auto [row, column] = place_of(first + index);
    const Between y(row, rows_, side), x(column, columns_, side);
    const float *top_left = entry(y.low, x.low), *top_right = entry(y.low, x.high);
    const float *bottom_left = entry(y.high, x.low), *bottom_right = entry(y.high, x.high);
    for (int i = 0; i < out.width; ++i)
      out.row(index)[i] =
          y.blend(x.blend(top_left[i], top_right[i]), x.blend(bottom_left[i], bottom_right[i]));
  }
}

}  // namespace turing
