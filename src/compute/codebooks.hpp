#pragma once

#include <span>
#include <vector>

#include "compute/pair_code.hpp"

namespace turing::pairs {

// The cells for a codebook of 2^`bits` finite points.
std::vector<Cell> make_grid(std::span<const Point> points, int bits);

// A codebook for each number of bits, in the host's memory.
struct Codebooks {
  static constexpr int kPoints = first_point(kMostBits + 1);

  // Takes `kPoints`, of which the first is the origin.
  explicit Codebooks(std::vector<Point> all);

  Books view() const { return {points.data(), cells.data()}; }

  std::vector<Point> points;
  std::vector<Cell> cells;
};

}  // namespace turing::pairs
