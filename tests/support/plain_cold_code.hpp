#pragma once

#include <numeric>

#include "engine/parcels/cold_code.hpp"
#include "support/random_weights.hpp"
#include "support/spiral_books.hpp"
#include "support/tiny_model.hpp"

namespace turing {

// A code that needs no fit: its basis is a reflection. Sliding layers have none.
inline ColdCode plain_cold_code(const TinyModel& model, double bits = 4, float mean = 0.1F) {
  const int width = model.head_width;
  const std::vector<float> normal = random_floats(width, 1, 1);
  const float squares = std::inner_product(normal.begin(), normal.end(), normal.begin(), 0.0F);
  HeadBasis head{.mean = std::vector<float>(width, mean),
                 .forward = std::vector<float>(static_cast<size_t>(width) * width),
                 .importance = std::vector<float>(width / pairs::kBandWidth, 1)};
  for (int i = 0; i < width * width; ++i)
    head.forward[i] =
        (i / width == i % width ? 1.0F : 0.0F) - 2 * normal[i / width] * normal[i % width] / squares;
  head.backward = head.forward;
  std::vector<LayerBasis> basis(model.layers);
  for (int layer = model.gemma ? 1 : 0; layer < model.layers; layer += model.gemma ? 2 : 1)
    basis[layer].keys = basis[layer].values = std::vector(model.key_heads, head);
  return {basis, {spiral_points(), halving_errors()}, "hex", bits};
}

}  // namespace turing
