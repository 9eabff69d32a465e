#include "fit/codebook_fit.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace turing {
namespace {

using namespace pairs;
using Points = std::vector<Point>;

// With few samples for each point, many rounds would only learn their noise.
constexpr size_t kFewestRounds = 2, kMostRounds = 24, kSamplesForARound = 8;
constexpr size_t kSamplesForAPoint = 2048;  // more add nothing
constexpr size_t kSamplesForAStep = 1 << 16;
// A point with few samples would follow their noise, so it counts as this many samples itself.
constexpr double kInertia = 8;
// Lloyd's steps are short. Going further than the centroid ends at the same place, sooner.
constexpr double kOvershoot = 1.7;

// The lattice's points nearest to a centre. The best density of points is the square root of the samples', so
// each moves outwards until it encloses the same share of a Gaussian of variance 2 as it did of the disc.
Points hexagonal_start(int count) {
  const int reach = static_cast<int>(std::sqrt(count)) + 2;
  // Off every axis of symmetry, since Lloyd's algorithm would keep that symmetry.
  constexpr Point kCentre{0.4F, 0.13F};
  Points points;
  for (int row = -reach; row <= reach; ++row) {
    for (int column = -reach; column <= reach; ++column) {
      points.push_back({static_cast<float>(column) + static_cast<float>(row & 1) / 2 - kCentre.x,
                        static_cast<float>(row) * std::numbers::sqrt3_v<float> / 2 - kCentre.y});
    }
  }
  std::ranges::stable_sort(points, {}, [](Point point) { return squared_distance(point, {}); });
  points.resize(count);
  const double disc = std::max<double>(count * std::numbers::sqrt3 / 2 / std::numbers::pi,
                                       squared_distance(points.back(), {})) +
                      0.5;
  for (Point& point : points) {
    const double square = squared_distance(point, {});
    const auto stretch = static_cast<float>(std::sqrt(-4 * std::log(1 - square / disc) / square));
    point = {point.x * stretch, point.y * stretch};
  }
  return points;
}

// Calls `visit(index of its point, sample)` for each sample.
template <class Visit>
void assign(const Points& points, int bits, std::span<const Point> samples, const Visit& visit) {
  const std::vector<Cell> cells = make_grid(points, bits);
  const Book book{points.data(), cells.data(), bits};
  for (const Point sample : samples) visit(book.nearest(sample), sample);
}

void move_to_samples(Points& points, int bits, std::span<const Point> samples, double stride) {
  struct Pull {
    double x = 0;
    double y = 0;
    double weight = kInertia;
  };
  std::vector<Pull> pulls(points.size());
  assign(points, bits, samples, [&](uint32_t index, Point sample) {
    pulls[index].x += sample.x - points[index].x;
    pulls[index].y += sample.y - points[index].y;
    ++pulls[index].weight;
  });
  for (size_t index = 0; index < points.size(); ++index) {
    points[index].x += static_cast<float>(stride * pulls[index].x / pulls[index].weight);
    points[index].y += static_cast<float>(stride * pulls[index].y / pulls[index].weight);
  }
}

std::span<const Point> at_most(std::span<const Point> samples, size_t count) {
  return samples.first(std::min(samples.size(), count));
}

RatedBooks rate_books(std::span<const Point> samples, FunctionRef<Points(int bits)> make) {
  RatedBooks books;
  for (int bits = 0; bits <= kMostBits; ++bits) {
    const Points points = bits == 0 ? Points(1) : make(bits);
    double squares = 0;
    assign(points, bits, samples,
           [&](uint32_t index, Point sample) { squares += squared_distance(sample, points[index]); });
    books.points.insert(books.points.end(), points.begin(), points.end());
    books.errors.push_back(static_cast<float>(squares / 2 / static_cast<double>(samples.size())));
  }
  return books;
}

// The error has one minimum, which a search by thirds finds.
float best_step(int levels, std::span<const Point> samples) {
  const float top = static_cast<float>(levels - 1) / 2;
  const auto error_of = [&](float step) {
    double squares = 0;
    for (const Point sample : samples) {
      for (const float value : {sample.x, sample.y}) {
        const float level = std::rint(std::clamp(value / step + top, 0.0F, 2 * top));
        const float error = (level - top) * step - value;
        squares += error * error;
      }
    }
    return squares;
  };
  float low = 1.0F / static_cast<float>(levels), high = 16 * low;
  while (high > 1.002F * low) {
    const float third = (high - low) / 3;
    if (error_of(low + third) < error_of(high - third)) {
      high -= third;
    } else {
      low += third;
    }
  }
  return (low + high) / 2;
}

}  // namespace

RatedBooks fit_hexagonal_books(std::span<const Point> samples) {
  return rate_books(samples, [&](int bits) {
    Points points = hexagonal_start(1 << bits);
    const std::span<const Point> own = at_most(samples, kSamplesForAPoint << bits);
    const size_t rounds = std::clamp((own.size() >> bits) / kSamplesForARound, kFewestRounds, kMostRounds);
    for (size_t round = 1; round <= rounds; ++round)
      move_to_samples(points, bits, own, round < rounds ? kOvershoot : 1);
    return points;
  });
}

RatedBooks fit_scalar_books(std::span<const Point> samples) {
  std::vector<std::vector<float>> levels{{0}};  // by a coordinate's bits
  for (int count = 2; count <= 1 << (kMostBits + 1) / 2; count *= 2) {
    const float step = best_step(count, at_most(samples, kSamplesForAStep));
    levels.emplace_back();
    for (int level = 0; level < count; ++level)
      levels.back().push_back(static_cast<float>(2 * level + 1 - count) / 2 * step);
  }
  return rate_books(samples, [&](int bits) {
    Points points;
    for (const float y : levels[bits / 2]) {
      for (const float x : levels[(bits + 1) / 2]) points.push_back({x, y});
    }
    return points;
  });
}

}  // namespace turing
