#include "compute/codebooks.hpp"

#include <utility>

#include "base/error.hpp"

namespace turing::pairs {
namespace {

// Finds the nearest point by going outwards along x, until that alone is too far.
class Sweep {
 public:
  explicit Sweep(std::span<const Point> points) : points_(points) {
    for (const Point point : points) by_x_.push_back({point.x, point.y, static_cast<uint16_t>(by_x_.size())});
    std::ranges::stable_sort(by_x_, {}, &Entry::x);
  }

  // A good guess shortens the way.
  uint16_t nearest(Point place, uint16_t guess) const {
    const auto right = std::ranges::lower_bound(by_x_, place.x, {}, &Entry::x);
    uint16_t best = guess;
    float least = squared_distance(place, points_[best]);
    const auto go_through = [&](auto next, const auto& end) {
      for (; next != end && (next->x - place.x) * (next->x - place.x) < least; ++next) {
        if (const float distance = squared_distance(place, {next->x, next->y}); distance < least) {
          least = distance;
          best = next->index;
        }
      }
    };
    go_through(right, by_x_.end());
    go_through(std::make_reverse_iterator(right), by_x_.rend());
    return best;
  }

 private:
  struct Entry {
    float x;
    float y;
    uint16_t index;
  };

  std::span<const Point> points_;
  std::vector<Entry> by_x_;
};

float grid_line(int line, int side) {
  const float bend = (2 * static_cast<float>(line) / static_cast<float>(side) - 1) * bent(kGridReach);
  return bend * kGridBend / (1 - std::abs(bend));
}

}  // namespace

std::vector<Cell> make_grid(std::span<const Point> points, int bits) {
  const int side = grid_side(bits);
  const Sweep sweep(points);
  std::vector<Cell> cells;
  std::vector<uint16_t> below(side + 1), above(side + 1);
  for (int row = 0; row <= side; ++row) {
    std::swap(below, above);
    for (int column = 0; column <= side; ++column)
      above[column] = sweep.nearest({grid_line(column, side), grid_line(row, side)}, below[column]);
    for (int column = 0; row > 0 && column < side; ++column)
      cells.push_back({{below[column], below[column + 1], above[column], above[column + 1]}});
  }
  return cells;
}

Codebooks::Codebooks(std::vector<Point> all) : points(std::move(all)) {
  invariant(points.size() == kPoints, "there is a codebook for each number of bits");
  for (int bits = 0; bits <= kMostBits; ++bits) {
    const std::vector<Cell> grid = make_grid(std::span(points).subspan(first_point(bits), 1 << bits), bits);
    cells.insert(cells.end(), grid.begin(), grid.end());
  }
}

}  // namespace turing::pairs
