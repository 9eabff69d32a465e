#pragma once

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
    uint32_t words[8] = {};
#pragma unroll
    for (int i = 0; i < 32; ++i) words[i / 4] |= static_cast<uint32_t>(block.code(first + i)) << i % 4 * 8;
    codes[2 * side][lane] = {words[0], words[1], words[2], words[3]};
    codes[2 * side + 1][lane] = {words[4], words[5], words[6], words[7]};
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
    const auto number = [&](Pair codes) {
      return multiply_add_pairs(codes, spread(line, 0), spread(line, 1));
    };
    const uint4 codes = unpack<0>(word(share.nibbles[side], quarter));
    return {number(codes.x), number(codes.y), number(codes.z), number(codes.w)};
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
  }
}

template <class Tile>
__device__ Tile* tile_row(const Tiles& tiles, int row) {
  return static_cast<Tile*>(tiles.data) + static_cast<size_t>(row / kTileRows) * tiles.chunks;
}

}  // namespace turing::cuda
