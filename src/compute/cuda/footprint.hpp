#pragma once

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/element_type.hpp"

// What weights take on a GPU, for a plan that is made without one. A test holds it to kernels/tiles.cuh.
namespace turing::cuda {

// Up to this many rows, a step gives each the bits that it would get alone.
inline constexpr int kNarrowTokens = 32;

// Of 16 rows by 128 columns.
constexpr int tile_footprint(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kQ2_K:
    case kQ3_K: return 1088;
    case kQ4_0: return 1152;
    case kIQ4_NL:
    case kIQ4_XS:
    case kMXFP4: return 1168;
    case kQ4_K: return 1216;
    case kQ4_1:
    case kU4_G32:
    case kU4_G128: return 1280;
    case kQ5_0: return 1408;
    case kQ5_1:
    case kQ5_K: return 1536;
    case kQ6_K: return 1696;
    case kQ8_0: return 2176;
    case kU8_G32:
    case kF8_G64: return 2304;
    case kF32:
    case kF16:
    case kBF16: break;
  }
  return 4096;
}

// Rows are padded to pairs of tiles.
constexpr int64_t matrix_footprint(ElementType type, int rows, int columns) {
  return int64_t{tile_footprint(type)} * (round_up(rows, 32) / 16) * divide_up(columns, 128);
}

inline constexpr int kSlotAlignment = 256;

// Matrices that the host holds cross the link in pieces, into a ring. With room for three, the next always
// has a place beside the one in use.
inline constexpr int64_t kRingPieceBytes = 16 << 20;
inline constexpr int kRingMatrices = 3;

// With the link's two stages. Panels of F32 are twice the size of their tiles.
constexpr int64_t ring_footprint(int64_t largest_matrix) {
  return kRingMatrices * round_up(largest_matrix, kSlotAlignment) +
         2 * std::min(2 * largest_matrix, kRingPieceBytes);
}

// Of one expert. A cache's slots all have the size of the model's largest.
constexpr int64_t expert_slot_footprint(ElementType gate, ElementType up, ElementType down, int width,
                                        int hidden) {
  return round_up(matrix_footprint(gate, hidden, width) + matrix_footprint(up, hidden, width) +
                      matrix_footprint(down, width, hidden),
                  kSlotAlignment);
}

// What a cache takes beside its own slots, for experts on their way. Experts of F32 take two more.
inline constexpr int kTransitSlots = 6;

// The scratch of mixtures in steps of `rows`, with or without a cache.
constexpr int64_t mixing_footprint(int rows, int chosen, int experts, int width, int hidden) {
  const int64_t tokens = round_up(rows, 128), picks = round_up(int64_t{rows} * chosen, 128);
  return tokens * (6 * round_up(width, 128) + 4 * experts + 4) +
         picks * (10 * round_up(hidden, 128) + 4 * width + 36) + 24 * experts;
}

}  // namespace turing::cuda
