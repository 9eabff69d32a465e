#pragma once

#include <cstdint>

#include "base/half.hpp"

// GGUF's quantised blocks, as they lie in a file. `code(i)` is the unsigned code of number i.
namespace turing {

// number = scale * (code - 128)
struct BlockQ8_0 {
  Half scale;
  int8_t values[32];

  constexpr int code(int i) const { return values[i] + 128; }
};

// number = scale * (code - 8)
struct BlockQ4_0 {
  Half scale;
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibbles[i % 16] >> (i / 16 * 4) & 15; }
};

// number = scale * (code - 16)
struct BlockQ5_0 {
  Half scale;
  uint8_t high_bits[4];
  uint8_t nibbles[16];

  constexpr int code(int i) const {
    return (nibbles[i % 16] >> (i / 16 * 4) & 15) | (high_bits[i / 8] >> i % 8 & 1) << 4;
  }
};

// Eight parts of 32: number = scale * part_scale * code - min_scale * part_min
struct BlockQ4_K {
  Half scale;
  Half min_scale;
  uint8_t parts[12];  // sixteen 6-bit integers
  uint8_t nibbles[128];

  constexpr int code(int i) const { return nibbles[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15; }
  constexpr int part_scale(int j) const {
    return j < 4 ? parts[j] & 63 : (parts[j + 4] & 15) | parts[j - 4] >> 6 << 4;
  }
  constexpr int part_min(int j) const {
    return j < 4 ? parts[j + 4] & 63 : parts[j + 4] >> 4 | parts[j] >> 6 << 4;
  }
};

// Sixteen parts of 16: number = scale * part_scale * (code - 32)
struct BlockQ6_K {
  uint8_t nibbles[128];
  uint8_t high_bits[64];
  int8_t part_scales[16];
  Half scale;

  constexpr int code(int i) const {
    const int low = nibbles[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
    const int high = high_bits[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
    return low | high << 4;
  }
};

static_assert(sizeof(BlockQ8_0) == 34 && sizeof(BlockQ4_0) == 18 && sizeof(BlockQ5_0) == 22);
static_assert(sizeof(BlockQ4_K) == 144 && sizeof(BlockQ6_K) == 210);

}  // namespace turing
