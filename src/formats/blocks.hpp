#pragma once

#include <bit>
#include <cstdint>

#include "base/element_type.hpp"
#include "base/half.hpp"

// Quantised blocks, GGUF's as they lie in a file. Number i of a block is step(i) * level(i), less minimum(i)
// if it has one. The level comes from `code(i)`, the unsigned bits that are stored.
namespace turing {

// The levels of formats whose codes index a table. MXFP4's are twice its 4-bit floats.
constexpr int iq4_level(int code) {
  constexpr int8_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return kLevels[code];
}

constexpr int mxfp4_level(int code) {
  constexpr int8_t kLevels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return kLevels[code];
}

// Each 32 codes take 16 bytes, the first half below the second.
constexpr int nibble_at(const uint8_t* nibbles, int i) {
  return nibbles[i / 32 * 16 + i % 16] >> (i / 16 % 2 * 4) & 15;
}

// Each 128 pairs of bits take 32 bytes.
constexpr int bit_pair_at(const uint8_t* pairs, int i) {
  return pairs[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

struct BlockQ8_0 {
  Half scale;
  int8_t values[32];

  constexpr int code(int i) const { return values[i] + 128; }
  constexpr int level(int i) const { return values[i]; }
  constexpr float step(int) const { return to_float(scale); }
};

struct BlockQ4_0 {
  Half scale;
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  constexpr int level(int i) const { return code(i) - 8; }
  constexpr float step(int) const { return to_float(scale); }
};

struct BlockQ4_1 {
  Half scale;
  Half offset;
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  constexpr int level(int i) const { return code(i); }
  constexpr float step(int) const { return to_float(scale); }
  constexpr float minimum(int) const { return -to_float(offset); }
};

struct BlockQ5_0 {
  Half scale;
  uint8_t high_bits[4];
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i) | (high_bits[i / 8] >> i % 8 & 1) << 4; }
  constexpr int level(int i) const { return code(i) - 16; }
  constexpr float step(int) const { return to_float(scale); }
};

struct BlockQ5_1 {
  Half scale;
  Half offset;
  uint8_t high_bits[4];
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i) | (high_bits[i / 8] >> i % 8 & 1) << 4; }
  constexpr int level(int i) const { return code(i); }
  constexpr float step(int) const { return to_float(scale); }
  constexpr float minimum(int) const { return -to_float(offset); }
};

// Sixteen parts of 16.
struct BlockQ2_K {
  uint8_t parts[16];  // a scale below a minimum
  uint8_t bit_pairs[64];
  Half scale;
  Half min_scale;

  constexpr int code(int i) const { return bit_pair_at(bit_pairs, i); }
  constexpr int part_scale(int j) const { return parts[j] & 15; }
  constexpr int part_min(int j) const { return parts[j] >> 4; }
  constexpr int level(int i) const { return code(i); }
  constexpr float step(int i) const { return to_float(scale) * part_scale(i / 16); }
  constexpr float minimum(int i) const { return to_float(min_scale) * part_min(i / 16); }
};

// Sixteen parts of 16.
struct BlockQ3_K {
  uint8_t high_bits[32];
  uint8_t bit_pairs[64];
  uint8_t parts[12];  // sixteen 6-bit integers
  Half scale;

  constexpr int code(int i) const {
    return bit_pair_at(bit_pairs, i) | (high_bits[i % 32] >> i / 32 & 1) << 2;
  }
  constexpr int part_scale(int j) const {
    return ((parts[j % 8] >> j / 8 * 4 & 15) | (parts[8 + j % 4] >> j / 4 * 2 & 3) << 4) - 32;
  }
  constexpr int level(int i) const { return code(i) - 4; }
  constexpr float step(int i) const { return to_float(scale) * part_scale(i / 16); }
};

// What Q4_K and Q5_K begin with: the scales and minima of eight parts of 32.
struct EightParts {
  Half scale;
  Half min_scale;
  uint8_t parts[12];  // sixteen 6-bit integers

  constexpr int part_scale(int j) const {
    return j < 4 ? parts[j] & 63 : (parts[j + 4] & 15) | parts[j - 4] >> 6 << 4;
  }
  constexpr int part_min(int j) const {
    return j < 4 ? parts[j + 4] & 63 : parts[j + 4] >> 4 | parts[j] >> 6 << 4;
  }
  // The part must still be zero.
  constexpr void set_part(int j, int part_scale, int part_min) {
    if (j < 4) {
      parts[j] |= part_scale;
      parts[j + 4] |= part_min;
    } else {
      parts[j + 4] = (part_scale & 15) | (part_min & 15) << 4;
      parts[j - 4] |= part_scale >> 4 << 6;
      parts[j] |= part_min >> 4 << 6;
    }
  }
  constexpr float step(int i) const { return to_float(scale) * part_scale(i / 32); }
  constexpr float minimum(int i) const { return to_float(min_scale) * part_min(i / 32); }
};

struct BlockQ4_K : EightParts {
  uint8_t nibbles[128];

  constexpr int code(int i) const { return nibbles[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15; }
  constexpr int level(int i) const { return code(i); }
};

struct BlockQ5_K : EightParts {
  uint8_t high_bits[32];
  uint8_t nibbles[128];

  constexpr int code(int i) const {
    return (nibbles[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15) | (high_bits[i % 32] >> i / 32 & 1) << 4;
  }
  constexpr int level(int i) const { return code(i); }
};

// Sixteen parts of 16.
struct BlockQ6_K {
  uint8_t nibbles[128];
  uint8_t high_bits[64];
  int8_t part_scales[16];
  Half scale;

  constexpr int code(int i) const {
    return (nibbles[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15) | bit_pair_at(high_bits, i) << 4;
  }
  constexpr int part_scale(int j) const { return part_scales[j]; }
  constexpr int level(int i) const { return code(i) - 32; }
  constexpr float step(int i) const { return to_float(scale) * part_scale(i / 16); }
};

struct BlockIQ4_NL {
  Half scale;
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  constexpr int level(int i) const { return iq4_level(code(i)); }
  constexpr float step(int) const { return to_float(scale); }
};

// Eight parts of 32.
struct BlockIQ4_XS {
  Half scale;
  uint8_t parts[6];  // eight 6-bit integers
  uint8_t nibbles[128];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  constexpr int part_scale(int j) const {
    return ((parts[2 + j / 2] >> j % 2 * 4 & 15) | (parts[j / 4] >> j % 4 * 2 & 3) << 4) - 32;
  }
  constexpr int level(int i) const { return iq4_level(code(i)); }
  constexpr float step(int i) const { return to_float(scale) * part_scale(i / 32); }
};

struct BlockMXFP4 {
  uint8_t exponent;
  uint8_t nibbles[16];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  constexpr int level(int i) const { return mxfp4_level(code(i)); }
  // 2^(exponent - 128), of which the first two are subnormal.
  constexpr float step(int) const {
    return std::bit_cast<float>(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
  }
};

// A group of AWQ or GPTQ. These are packed because their sizes are odd.
template <int Size>
struct __attribute__((packed)) BlockU4 {
  Half scale;
  uint8_t zero;
  uint8_t nibbles[Size / 2];

  constexpr int code(int i) const { return nibble_at(nibbles, i); }
  // The code must still be zero.
  constexpr void set_code(int i, int code) { nibbles[i / 32 * 16 + i % 16] |= code << (i / 16 % 2 * 4); }
  constexpr int level(int i) const { return code(i) - zero; }
  constexpr float step(int) const { return to_float(scale); }
};

struct __attribute__((packed)) BlockU8 {
  Half scale;
  uint8_t zero;
  uint8_t codes[32];

  constexpr int code(int i) const { return codes[i]; }
  constexpr void set_code(int i, int code) { codes[i] = code; }
  constexpr int level(int i) const { return code(i) - zero; }
  constexpr float step(int) const { return to_float(scale); }
};

// Floats with four bits of exponent and three of mantissa. The two codes for NaN are read as +-480.
struct BlockF8 {
  float scale;
  uint8_t codes[64];

  // Moved into a 16-bit float, whose exponent has a bias that is larger by eight.
  constexpr float level(int i) const {
    return to_float(static_cast<Half>((codes[i] & 0x80) << 8 | (codes[i] & 0x7f) << 7)) * 256;
  }
  constexpr float step(int) const { return scale; }
};

template <class Block>
concept HasMinimum = requires(const Block& block) {
  block.minimum(0);
};

template <class Block>
constexpr float number_at(const Block& block, int i) {
  const float product = block.step(i) * block.level(i);
  if constexpr (HasMinimum<Block>) return product - block.minimum(i);
  return product;
}

constexpr float number_at(float value, int) { return value; }
constexpr float number_at(Half value, int) { return to_float(value); }
constexpr float number_at(BFloat value, int) { return to_float(value); }

// Calls `visit.operator()<Block>()` with the type's block, or its number if it is a float.
template <class Visit>
void with_block(ElementType type, const Visit& visit) {
  switch (type) {
    case ElementType::kF32: return visit.template operator()<float>();
    case ElementType::kF16: return visit.template operator()<Half>();
    case ElementType::kBF16: return visit.template operator()<BFloat>();
    case ElementType::kQ8_0: return visit.template operator()<BlockQ8_0>();
    case ElementType::kQ5_0: return visit.template operator()<BlockQ5_0>();
    case ElementType::kQ4_0: return visit.template operator()<BlockQ4_0>();
    case ElementType::kQ6_K: return visit.template operator()<BlockQ6_K>();
    case ElementType::kQ4_K: return visit.template operator()<BlockQ4_K>();
    case ElementType::kQ4_1: return visit.template operator()<BlockQ4_1>();
    case ElementType::kQ5_1: return visit.template operator()<BlockQ5_1>();
    case ElementType::kQ2_K: return visit.template operator()<BlockQ2_K>();
    case ElementType::kQ3_K: return visit.template operator()<BlockQ3_K>();
    case ElementType::kQ5_K: return visit.template operator()<BlockQ5_K>();
    case ElementType::kIQ4_NL: return visit.template operator()<BlockIQ4_NL>();
    case ElementType::kIQ4_XS: return visit.template operator()<BlockIQ4_XS>();
    case ElementType::kMXFP4: return visit.template operator()<BlockMXFP4>();
    case ElementType::kU4_G32: return visit.template operator()<BlockU4<32>>();
    case ElementType::kU4_G128: return visit.template operator()<BlockU4<128>>();
    case ElementType::kU8_G32: return visit.template operator()<BlockU8>();
    case ElementType::kF8_G64: return visit.template operator()<BlockF8>();
  }
}

}  // namespace turing
