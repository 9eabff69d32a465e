#pragma once

#include <type_traits>

#include "compute/cuda/kernels/common.cuh"
#include "formats/blocks.hpp"

// How each element type lies on the device. In a tile, lane 4 * r + b owns block b (32 columns) of rows r
// (its side 0) and r + 8 (side 1), so it needs no other lane's scales, and a warp's loads are contiguous.
//
// Each type of tile has:
//   Share                    a lane's part, in registers
//   load(lane)
//   decode(share, side, q)   quarter q of the block, as eight 16-bit floats
//   pack(lane, side, ...)    writes one block, which starts at number `first` of a stored one
namespace turing::cuda {

// Codes are unpacked two at a time, by laying them in the mantissas of 16-bit floats: bit 0 of 1024 is
// worth 1, and so is bit 4 of 64. For that, column i of a quarter is at bit i / 2 * 4 + i % 2 * 16.
template <class Block>
__device__ uint4 pack_nibbles(const Block& block, int first) {
  uint32_t words[kQuarters] = {};
#pragma unroll
  for (int i = 0; i < 32; ++i) words[i / 8] |= (block.code(first + i) & 15U) << (i % 8 / 2 * 4 + i % 2 * 16);
  return {words[0], words[1], words[2], words[3]};
}

// What is above the nibbles of 32 / Bits codes, laid out in pairs likewise.
template <int Bits, class Block>
__device__ uint32_t pack_high_bits(const Block& block, int first) {
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < 32 / Bits; ++i) bits |= (block.code(first + i) >> 4U) << (i / 2 * Bits + i % 2 * 16);
  return bits;
}

template <class Code>
__device__ void pack_bytes(const Code& code, uint4& low, uint4& high) {
  uint32_t words[8] = {};
#pragma unroll
  for (int i = 0; i < 32; ++i) words[i / 4] |= static_cast<uint32_t>(code(i)) << i % 4 * 8;
  low = {words[0], words[1], words[2], words[3]};
  high = {words[4], words[5], words[6], words[7]};
}

constexpr Pair twice(uint32_t bits) { return bits * 0x10001; }

// code - Offset, exactly, for pair `index` of a quarter whose high bits start at pair `first_high`.
template <int Offset, int HighBits>
__device__ Pair unpack_pair(uint32_t nibbles, int index, uint32_t high, int first_high) {
  const int at = index % 2 * 4;
  const Pair base = twice(at == 0 ? 0x6400 : 0x5400);
  Pair pair = mask_and_set(nibbles >> index / 2 * 8, twice(15 << at), base);
  if constexpr (HighBits > 0) {
    const int shift = (first_high + index) * HighBits - (at + 4);
    pair = mask_and_set(shift >= 0 ? high >> shift : high << -shift, twice(((1 << HighBits) - 1) << (at + 4)),
                        pair);
  }
  return subtract_pairs(pair, base + twice(Offset << at));
}

template <int Offset, int HighBits = 0>
__device__ uint4 unpack(uint32_t nibbles, uint32_t high = 0, int first_high = 0) {
  const auto pair = [&](int index) {
    return unpack_pair<Offset, HighBits>(nibbles, index, high, first_high);
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

__device__ inline uint4 scaled(uint4 pairs, Pair scale) {
  return {multiply_pairs(pairs.x, scale), multiply_pairs(pairs.y, scale), multiply_pairs(pairs.z, scale),
          multiply_pairs(pairs.w, scale)};
}

__device__ inline uint4 scaled_and_moved(uint4 pairs, Pair scale, Pair offset) {
  return {multiply_add_pairs(pairs.x, scale, offset), multiply_add_pairs(pairs.y, scale, offset),
          multiply_add_pairs(pairs.z, scale, offset), multiply_add_pairs(pairs.w, scale, offset)};
}

__device__ inline Pair spread(Pair pair, int index) {
  return __byte_perm(pair, 0, index == 0 ? 0x1010 : 0x3232);
}

// Two of the four bytes, less `Offset`, as 16-bit floats.
template <int Offset>
__device__ Pair unpack_bytes(uint32_t bytes, int index) {
  return subtract_pairs(__byte_perm(bytes, 0x64, index == 0 ? 0x4140 : 0x4342), twice(0x6400 + Offset));
}

template <class Part, class Whole>
__device__ void set_part(Whole& whole, int index, Part part) {
  reinterpret_cast<Part*>(&whole)[index] = part;
}

struct TileQ4_0 {
  uint4 nibbles[2][kLanes];
  Pair scales[kLanes];

  struct Share {
    uint4 nibbles[2];
    Pair scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])}, load_once(&scales[lane])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    return scaled(unpack<8>(word(share.nibbles[side], quarter)), spread(share.scales, side));
  }

  __device__ void pack(int lane, int side, const BlockQ4_0& block, int first) {
    nibbles[side][lane] = pack_nibbles(block, first);
    set_part(scales[lane], side, block.scale);
  }
};

struct TileQ5_0 {
  uint4 nibbles[2][kLanes];
  uint2 high[kLanes];
  Pair scales[kLanes];

  struct Share {
    uint4 nibbles[2];
    uint2 high;
    Pair scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])},
            load_once(&high[lane]),
            load_once(&scales[lane])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const uint32_t high = side == 0 ? share.high.x : share.high.y;
    return scaled(unpack<16, 1>(word(share.nibbles[side], quarter), high, 4 * quarter),
                  spread(share.scales, side));
  }

  __device__ void pack(int lane, int side, const BlockQ5_0& block, int first) {
    nibbles[side][lane] = pack_nibbles(block, first);
    set_part(high[lane], side, pack_high_bits<1>(block, first));
    set_part(scales[lane], side, block.scale);
  }
};

struct TileQ8_0 {
  uint4 codes[4][kLanes];  // two for each side
  Pair scales[kLanes];

  struct Share {
    uint4 codes[4];
    Pair scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&codes[0][lane]), load_once(&codes[1][lane]), load_once(&codes[2][lane]),
             load_once(&codes[3][lane])},
            load_once(&scales[lane])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const auto pair = [&](int index) {
      return unpack_bytes<128>(word(share.codes[2 * side + quarter / 2], quarter % 2 * 2 + index / 2),
                               index % 2);
    };
    return scaled({pair(0), pair(1), pair(2), pair(3)}, spread(share.scales, side));
  }

  __device__ void pack(int lane, int side, const BlockQ8_0& block, int first) {
    pack_bytes([&](int i) { return block.code(first + i); }, codes[2 * side][lane],
               codes[2 * side + 1][lane]);
    set_part(scales[lane], side, block.scale);
  }
};

struct TileQ4_K {
  uint4 nibbles[2][kLanes];
  uint32_t parts[kLanes];    // for each side, a byte of scale and a byte of minimum
  uint2 scales[kLanes / 4];  // for each side, what those two are multiplied by

  struct Share {
    uint4 nibbles[2];
    uint32_t parts;
    uint2 scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])},
            load_once(&parts[lane]),
            load_once(&scales[lane / 4])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const Pair line =
        multiply_pairs(unpack_bytes<0>(share.parts, side), side == 0 ? share.scales.x : share.scales.y);
    return scaled_and_moved(unpack<0>(word(share.nibbles[side], quarter)), spread(line, 0), spread(line, 1));
  }

  __device__ void pack(int lane, int side, const BlockQ4_K& block, int first) {
    nibbles[side][lane] = pack_nibbles(block, first);
    set_part<uint16_t>(parts[lane], side, block.part_scale(first / 32) | block.part_min(first / 32) << 8);
    if (lane % 4 != 0) return;
    const uint32_t negated = static_cast<uint32_t>(block.min_scale) ^ 0x8000;
    set_part(scales[lane / 4], side, static_cast<uint32_t>(block.scale) | negated << 16);
  }
};

struct TileQ6_K {
  uint4 nibbles[2][kLanes];
  uint4 high[kLanes];
  uint32_t parts[kLanes];  // for each side, two scales plus 128
  Pair scales[kLanes / 4];

  struct Share {
    uint4 nibbles[2];
    uint4 high;
    uint32_t parts;
    Pair scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])},
            load_once(&high[lane]),
            load_once(&parts[lane]),
            load_once(&scales[lane / 4])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const Pair both = multiply_pairs(unpack_bytes<128>(share.parts, side), spread(share.scales, side));
    const uint32_t high = word(share.high, 2 * side + quarter / 2);
    return scaled(unpack<32, 2>(word(share.nibbles[side], quarter), high, quarter % 2 * 4),
                  spread(both, quarter / 2));
  }

  __device__ void pack(int lane, int side, const BlockQ6_K& block, int first) {
    nibbles[side][lane] = pack_nibbles(block, first);
    for (int part = 0; part < 2; ++part) {
      set_part(high[lane], 2 * side + part, pack_high_bits<2>(block, first + 16 * part));
      set_part<uint8_t>(parts[lane], 2 * side + part, block.part_scales[first / 16 + part] + 128);
    }
    if (lane % 4 == 0) set_part(scales[lane / 4], side, block.scale);
  }
};

// Codes of 4 + HighBits bits with a scale and an offset for each block. The offset is that of the middle
// code, which is small, and so loses least by being rounded.
template <int HighBits>
struct TileOffset {
  static constexpr int kMiddle = 8 << HighBits;

  uint4 nibbles[2][kLanes];
  uint2 extras[1 + HighBits][kLanes];  // for each side, the scale and the offset; then the high bits

  struct Share {
    uint4 nibbles[2];
    uint2 lines;
    uint2 high;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])},
            load_once(&extras[0][lane]),
            HighBits > 0 ? load_once(&extras[HighBits][lane]) : uint2{}};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const uint32_t high = side == 0 ? share.high.x : share.high.y;
    const Pair line = side == 0 ? share.lines.x : share.lines.y;
    return scaled_and_moved(unpack<kMiddle, HighBits>(word(share.nibbles[side], quarter), high, 4 * quarter),
                            spread(line, 0), spread(line, 1));
  }

  template <class Block>
  __device__ void pack(int lane, int side, const Block& block, int first) {
    nibbles[side][lane] = pack_nibbles(block, first);
    if constexpr (HighBits > 0) set_part(extras[1][lane], side, pack_high_bits<1>(block, first));
    float middle = block.step(first) * (block.level(first) - block.code(first) + kMiddle);
    if constexpr (HasMinimum<Block>) middle -= block.minimum(first);
    set_part(extras[0][lane], side, to_pair(block.step(first), middle));
  }
};

// A byte for each weight: a code with a zero point, or an 8-bit float.
template <bool Floats>
struct TileBytes {
  uint4 codes[4][kLanes];  // two for each side
  uint2 lines[kLanes];     // for each side, the scale and 1024 plus the zero point

  struct Share {
    uint4 codes[4];
    uint2 lines;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&codes[0][lane]), load_once(&codes[1][lane]), load_once(&codes[2][lane]),
             load_once(&codes[3][lane])},
            load_once(&lines[lane])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const Pair line = side == 0 ? share.lines.x : share.lines.y;
    const auto pair = [&](int index) {
      const uint32_t bytes = word(share.codes[2 * side + quarter / 2], quarter % 2 * 2 + index / 2);
      if constexpr (Floats) {
        const uint32_t high = __byte_perm(bytes, 0, index % 2 == 0 ? 0x1404 : 0x3424);
        return mask_and_set(high >> 1, twice(0x3f80), high & twice(0x8000));  // 256 times too small
      } else {
        return subtract_pairs(__byte_perm(bytes, 0x64, index % 2 == 0 ? 0x4140 : 0x4342), spread(line, 1));
      }
    };
    return scaled({pair(0), pair(1), pair(2), pair(3)}, spread(line, 0));
  }

  template <class Block>
  __device__ void pack(int lane, int side, const Block& block, int first) {
    pack_bytes([&](int i) { return block.codes[first + i]; }, codes[2 * side][lane],
               codes[2 * side + 1][lane]);
    if constexpr (Floats) {
      set_part(lines[lane], side, to_pair(256 * block.scale, 0));
    } else {
      set_part(lines[lane], side, to_pair(block.step(first), 1024 + block.zero));
    }
  }
};

// Q3_K, and Q2_K, whose codes take the upper half of its range.
struct TileQ3_K {
  uint4 low[kLanes];  // for each side, two words of 16 codes
  uint2 high[kLanes];
  uint2 parts[kLanes];       // for each side, two scales plus 128 and two minima
  uint2 scales[kLanes / 4];  // for each side, what those are multiplied by

  struct Share {
    uint4 low;
    uint2 high;
    uint2 parts;
    uint2 scales;
  };

  __device__ Share load(int lane) const {
    return {load_once(&low[lane]), load_once(&high[lane]), load_once(&parts[lane]),
            load_once(&scales[lane / 4])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    const auto own = [&](uint2 both) { return side == 0 ? both.x : both.y; };
    const auto level = [&](int index) {
      const int at = 4 * quarter + index;
      const Pair low =
          mask_and_set(word(share.low, 2 * side + quarter / 2) >> at % 8 * 2, twice(3), twice(0x6400));
      const uint32_t high = at >= 2 ? own(share.high) >> (at - 2) : own(share.high) << (2 - at);
      return subtract_pairs(mask_and_set(high, twice(4), low), twice(0x6404));
    };
    const Pair steps = multiply_pairs(unpack_bytes<128>(own(share.parts), 0), spread(own(share.scales), 0));
    const Pair offsets = multiply_pairs(unpack_bytes<0>(own(share.parts), 1), spread(own(share.scales), 1));
    return scaled_and_moved({level(0), level(1), level(2), level(3)}, spread(steps, quarter / 2),
                            spread(offsets, quarter / 2));
  }

  template <class Block>
  __device__ void pack(int lane, int side, const Block& block, int first) {
    uint32_t lows[2] = {}, highs = 0, bytes = 0, both = static_cast<uint32_t>(block.scale);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const uint32_t code = block.level(first + i) + 4;
      lows[i / 16] |= (code & 3) << (i % 16 / 2 * 2 + i % 2 * 16);
      highs |= code >> 2 << (i / 2 + i % 2 * 16);
    }
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      set_part(low[lane], 2 * side + part, lows[part]);
      bytes |= (block.part_scale(first / 16 + part) + 128) << 8 * part;
      if constexpr (HasMinimum<Block>) bytes |= block.part_min(first / 16 + part) << (16 + 8 * part);
    }
    if constexpr (HasMinimum<Block>) both |= (static_cast<uint32_t>(block.min_scale) ^ 0x8000) << 16;
    set_part(high[lane], side, highs);
    set_part(parts[lane], side, bytes);
    if (lane % 4 == 0) set_part(scales[lane / 4], side, both);
  }
};

// Four-bit indices into sixteen levels, which each tile carries.
struct TileTable {
  uint4 nibbles[2][kLanes];  // in the order of their columns
  Pair scales[kLanes];
  uint4 levels;  // plus 128

  struct Share {
    uint4 nibbles[2];
    uint4 levels;
    Pair scales;
  };

  __device__ Share load(int lane) const {
    return {{load_once(&nibbles[0][lane]), load_once(&nibbles[1][lane])},
            load_once(&levels),
            load_once(&scales[lane])};
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    // A permutation chooses among eight bytes, so one more chooses between the table's halves.
    const auto look_up = [&](uint32_t indices) {
      return __byte_perm(__byte_perm(share.levels.x, share.levels.y, indices & 0x7777),
                         __byte_perm(share.levels.z, share.levels.w, indices & 0x7777),
                         mask_and_set(indices >> 1, 0x4444, 0x3210));
    };
    const uint32_t indices = word(share.nibbles[side], quarter);
    const uint32_t low = look_up(indices), high = look_up(indices >> 16);
    return scaled({unpack_bytes<128>(low, 0), unpack_bytes<128>(low, 1), unpack_bytes<128>(high, 0),
                   unpack_bytes<128>(high, 1)},
                  spread(share.scales, side));
  }

  template <class Block>
  __device__ void pack(int lane, int side, const Block& block, int first) {
    uint32_t words[kQuarters] = {};
#pragma unroll
    for (int i = 0; i < 32; ++i) words[i / 8] |= static_cast<uint32_t>(block.code(first + i)) << i % 8 * 4;
    nibbles[side][lane] = {words[0], words[1], words[2], words[3]};
    set_part<uint16_t>(scales[lane], side, to_pair(block.step(first), 0));
    if (lane != 0 || side != 0) return;
#pragma unroll
    for (int i = 0; i < 16; ++i)
      set_part<uint8_t>(levels, i, 128 + (std::is_same_v<Block, BlockMXFP4> ? mxfp4_level(i) : iq4_level(i)));
  }
};

// For all three types of float: a product would round them to this anyway.
struct TileF16 {
  uint4 numbers[2][kQuarters][kLanes];

  struct Share {
    uint4 numbers[2][kQuarters];
  };

  __device__ Share load(int lane) const {
    Share share;
#pragma unroll
    for (int i = 0; i < 2 * kQuarters; ++i)
      share.numbers[i % 2][i / 2] = load_once(&numbers[i % 2][i / 2][lane]);
    return share;
  }

  __device__ static uint4 decode(const Share& share, int side, int quarter) {
    return share.numbers[side][quarter];
  }
};

// Calls `visit.operator()<Tile, Stored>()` with the type's tile, and its block or number in a file.
template <class Visit>
void with_tile(ElementType type, const Visit& visit) {
  switch (type) {
    case ElementType::kF32: return visit.template operator()<TileF16, float>();
    case ElementType::kF16: return visit.template operator()<TileF16, Half>();
    case ElementType::kBF16: return visit.template operator()<TileF16, BFloat>();
    case ElementType::kQ8_0: return visit.template operator()<TileQ8_0, BlockQ8_0>();
    case ElementType::kQ5_0: return visit.template operator()<TileQ5_0, BlockQ5_0>();
    case ElementType::kQ4_0: return visit.template operator()<TileQ4_0, BlockQ4_0>();
    case ElementType::kQ6_K: return visit.template operator()<TileQ6_K, BlockQ6_K>();
    case ElementType::kQ4_K: return visit.template operator()<TileQ4_K, BlockQ4_K>();
    case ElementType::kQ4_1: return visit.template operator()<TileOffset<0>, BlockQ4_1>();
    case ElementType::kU4_G32: return visit.template operator()<TileOffset<0>, BlockU4<32>>();
    case ElementType::kU4_G128: return visit.template operator()<TileOffset<0>, BlockU4<128>>();
    case ElementType::kQ5_1: return visit.template operator()<TileOffset<1>, BlockQ5_1>();
    case ElementType::kQ5_K: return visit.template operator()<TileOffset<1>, BlockQ5_K>();
    case ElementType::kQ2_K: return visit.template operator()<TileQ3_K, BlockQ2_K>();
    case ElementType::kQ3_K: return visit.template operator()<TileQ3_K, BlockQ3_K>();
    case ElementType::kIQ4_NL: return visit.template operator()<TileTable, BlockIQ4_NL>();
    case ElementType::kIQ4_XS: return visit.template operator()<TileTable, BlockIQ4_XS>();
    case ElementType::kMXFP4: return visit.template operator()<TileTable, BlockMXFP4>();
    case ElementType::kU8_G32: return visit.template operator()<TileBytes<false>, BlockU8>();
    case ElementType::kF8_G64: return visit.template operator()<TileBytes<true>, BlockF8>();
  }
}

template <class Tile>
__device__ Tile* tile_row(const Tiles& tiles, int row) {
  return static_cast<Tile*>(tiles.data) + static_cast<size_t>(row / kTileRows) * tiles.chunks;
}

}  // namespace turing::cuda
