#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// The arithmetic of a code that rounds pairs of coordinates to the points of a codebook. The processor and
// the GPU both compile it, without fused multiplications, so they write the same bytes and read the same
// numbers from them.
namespace turing::pairs {

inline constexpr int kBandWidth = 16;  // eight pairs, so a band has a byte for each bit of a pair
inline constexpr int kMostBits = 14;   // of a pair
inline constexpr int kMostHeadWidth = 512;

struct alignas(8) Point {
  float x;
  float y;
};

// A grid over the plane spares the search. A cell names the point that is nearest to each of its corners.
struct alignas(8) Cell {
  uint16_t candidates[4];
};

// The codebooks of 0 to `kMostBits` bits lie end to end, and so do their grids.
constexpr int first_point(int bits) { return (1 << bits) - 1; }
constexpr int grid_side(int bits) { return 3 << (bits + 1) / 2; }
constexpr int first_cell(int bits) {
  int cells = 0;
  for (int fewer = 0; fewer < bits; ++fewer) cells += grid_side(fewer) * grid_side(fewer);
  return cells;
}

// Cells widen away from the centre, as the gaps between points do. The outermost go on for ever.
inline constexpr float kGridReach = 5;
inline constexpr float kGridBend = 4;

constexpr float bent(float value) { return value / (kGridBend + (value < 0 ? -value : value)); }

// Within the grid even for a NaN.
constexpr int grid_line_below(float value, int side) {
  const auto lines = static_cast<float>(side);
  const float line = (bent(value) * (0.5F / bent(kGridReach)) + 0.5F) * lines;
  const float within = line > 0 ? line : 0;
  return static_cast<int>(within < lines - 1 ? within : lines - 1);
}

constexpr float squared_distance(Point a, Point b) {
  return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
}

struct Book {
  // Distances are ordered as their bits are, so one comparison picks the point too.
  constexpr uint32_t nearest_in(const Cell& cell, Point pair) const {
    uint64_t best = UINT64_MAX;
    for (const uint16_t index : cell.candidates) {
      const uint64_t distance = __builtin_bit_cast(uint32_t, squared_distance(pair, points[index]));
      best = std::min(best, distance << 32 | index);
    }
    return static_cast<uint32_t>(best);
  }

  constexpr uint32_t nearest(Point pair) const {
    const int side = grid_side(bits);
    return nearest_in(cells[grid_line_below(pair.y, side) * side + grid_line_below(pair.x, side)], pair);
  }

  const Point* points;
  const Cell* cells;
  int bits;
};

struct Books {
  constexpr Book of(int bits) const { return {points + first_point(bits), cells + first_cell(bits), bits}; }

  const Point* points;
  const Cell* cells;
};

struct Band {
  int32_t first_byte;  // in a row
  int32_t bits;        // of each pair; with 0 it is left out, and reads as zeros
};

// A scale is a byte: a float's four highest bits of fraction, and an exponent from -8 to 7.
inline constexpr int kLeastScale = (127 - 8) << 4;

constexpr float scale_of(uint8_t code) { return __builtin_bit_cast(float, (code + kLeastScale) << 19); }

// The nearest to the root mean square of the bands that are not left out.
constexpr uint8_t scale_code(const float* coordinates, const Band* bands, int count) {
  float lanes[kBandWidth] = {};
  int summed = 0;
  for (int band = 0; band < count; ++band, coordinates += kBandWidth) {
    if (bands[band].bits == 0) continue;
    for (int lane = 0; lane < kBandWidth; ++lane) lanes[lane] += coordinates[lane] * coordinates[lane];
    summed += kBandWidth;
  }
  float squares = 0;
  for (const float lane : lanes) squares += lane;
  const float root = sqrtf(squares / static_cast<float>(std::max(summed, 1)));
  const auto rounded = static_cast<int>((__builtin_bit_cast(uint32_t, root) >> 18) + 1) >> 1;
  return static_cast<uint8_t>(std::clamp(rounded - kLeastScale, 0, UINT8_MAX));
}

// A band's bytes are one little-endian number, whose lowest bits are the first pair's.
constexpr void encode_band(uint8_t* bytes, const float* coordinates, float scale, const Book& book) {
  if (book.bits == 0) return;
  const int side = grid_side(book.bits), half_bits = 4 * book.bits;
  float scaled[kBandWidth] = {};
  int lines[kBandWidth] = {};
  for (int i = 0; i < kBandWidth; ++i) {
    scaled[i] = coordinates[i] * (1 / scale);
    lines[i] = grid_line_below(scaled[i], side);
  }
  uint64_t halves[2] = {};
  for (int i = 0; i < kBandWidth; i += 2) {
    const uint64_t index =
        book.nearest_in(book.cells[lines[i + 1] * side + lines[i]], {scaled[i], scaled[i + 1]});
    halves[i / 8] |= index << i % 8 / 2 * book.bits;
  }
  const uint64_t low = halves[0] | halves[1] << half_bits, high = halves[1] >> (64 - half_bits);
  for (int i = 0; i < book.bits; ++i) bytes[i] = static_cast<uint8_t>((i < 8 ? low : high) >> i % 8 * 8);
}

constexpr void decode_band(float* coordinates, const uint8_t* bytes, float scale, const Book& book) {
  uint32_t pending = 0;
  int pending_bits = 0;
  for (int i = 0; i < kBandWidth; i += 2) {
    for (; pending_bits < book.bits; pending_bits += 8) pending |= uint32_t{*bytes++} << pending_bits;
    const Point point = book.points[pending & ((1U << book.bits) - 1)];
    coordinates[i] = point.x * scale;
    coordinates[i + 1] = point.y * scale;
    pending >>= book.bits;
    pending_bits -= book.bits;
  }
}

}  // namespace turing::pairs

namespace turing {

// How the rows of one layer are coded. A head's coordinates are (numbers - mean) * forward, each summed in
// order from 0; its numbers are coordinates * backward + mean. A row opens with each head's scale.
struct PairCode {
  const float* means;        // [heads, width]
  const float* matrices;     // [heads, width, width]: the forward ones to encode, the backward ones to decode
  const pairs::Band* bands;  // [heads, width / kBandWidth]
  pairs::Books books;        // the cells only to encode
  int row_bytes;
};

}  // namespace turing
