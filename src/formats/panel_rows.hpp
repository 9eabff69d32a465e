#pragma once

#include <bit>
#include <cstring>
#include <type_traits>

#include "formats/blocks.hpp"
#include "formats/panels.hpp"

#ifdef __CUDACC__
#define TURING_ANYWHERE __host__ __device__
#define TURING_UNROLL(count)
#else
#define TURING_ANYWHERE
#define TURING_PRAGMA(text) _Pragma(#text)
#define TURING_UNROLL(count) TURING_PRAGMA(GCC unroll count)
#endif

// Between a stored block and its row of a panel. Each layout is described once, and that description is
// followed in either direction, by the processor or a GPU.
namespace turing::packing {

PanelQ8_0 panel_of(BlockQ8_0);
PanelQ5_0 panel_of(BlockQ5_0);
PanelQ4_0 panel_of(BlockQ4_0);
PanelQ6_K panel_of(BlockQ6_K);
PanelQ4_K panel_of(BlockQ4_K);
PanelQ4_1 panel_of(BlockQ4_1);
PanelQ5_1 panel_of(BlockQ5_1);
PanelQ2_K panel_of(BlockQ2_K);
PanelQ3_K panel_of(BlockQ3_K);
PanelQ5_K panel_of(BlockQ5_K);
PanelIQ4_XS panel_of(BlockIQ4_XS);
PanelMXFP4 panel_of(BlockMXFP4);
PanelU4<32> panel_of(BlockU4<32>);
PanelU4<128> panel_of(BlockU4<128>);
PanelU8 panel_of(BlockU8);
PanelF8 panel_of(BlockF8);
PanelQ4_0 panel_of(BlockIQ4_NL);

template <class Block>
using PanelOf = decltype(panel_of(Block{}));

static_assert(std::endian::native == std::endian::little);

inline constexpr uint32_t kEachByte = 0x01010101;

TURING_ANYWHERE inline uint32_t word(const void* words, int index) {
  uint32_t value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(words) + 4 * index, sizeof value);
  return value;
}

TURING_ANYWHERE inline void set_word(void* words, int index, uint32_t value) {
  std::memcpy(static_cast<std::byte*>(words) + 4 * index, &value, sizeof value);
}

// `bits` bits of each of a word's bytes, moved from bit `from` to bit `to`.
TURING_ANYWHERE inline uint32_t moved(uint32_t word, int from, int bits, int to) {
  return (word >> from & kEachByte * ((1 << bits) - 1)) << to;
}

// As for_each_code_field, for a stored block's groups: calls `field(words, index, shift, bits, at)`.
template <class Block, class Field>
TURING_ANYWHERE inline __attribute__((always_inline)) void for_each_stored_field(Block& block, int g,
                                                                                 const Field& field) {
  const auto bit_pairs = [&](uint8_t* pairs, int at) {
    field(pairs, g / 32 * 8 + g % 8, g / 8 % 4 * 2, 2, at);
  };
  if constexpr (std::is_same_v<Block, BlockQ8_0>) {
    field(block.values, g, 0, 8, 0);
  } else if constexpr (std::is_same_v<Block, BlockU8>) {
    field(block.codes, g, 0, 8, 0);
  } else if constexpr (std::is_same_v<Block, BlockQ6_K>) {
    field(block.nibbles, g / 32 * 16 + g % 16, g / 16 % 2 * 4, 4, 0);
    bit_pairs(block.high_bits, 4);
  } else if constexpr (std::is_base_of_v<EightParts, Block>) {
    field(block.nibbles, g / 16 * 8 + g % 8, g / 8 % 2 * 4, 4, 0);
    if constexpr (requires { block.high_bits; }) field(block.high_bits, g % 8, g / 8, 1, 4);
  } else if constexpr (requires { block.bit_pairs; }) {
    bit_pairs(block.bit_pairs, 0);
    if constexpr (requires { block.high_bits; }) field(block.high_bits, g % 8, g / 8, 1, 2);
  }
}

// Blocks whose codes are already lines: their `nibbles`, and then their `high_bits`, if any, transposed.
template <class Block>
concept StoresLines = requires(Block block) {
  block.nibbles;
}
&&!std::is_base_of_v<EightParts, Block> && !std::is_same_v<Block, BlockQ6_K>;

// Q8_0's values are signed, and its codes are not.
template <class Block>
constexpr uint32_t kSignBits = std::is_same_v<Block, BlockQ8_0> ? 0x80 * kEachByte : 0;

// Exchanges the bits in `mask` with those that are `distance` above them.
TURING_ANYWHERE inline uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t different = (word ^ word >> distance) & mask;
  return word ^ different ^ different << distance;
}

// Moves bit 4 * g + i to bit 8 * i + g, which rotates its index, or back.
template <bool Packs>
TURING_ANYWHERE uint32_t transpose_bits(uint32_t word) {
  constexpr struct {
    uint32_t mask;
    int distance;
  } kSwaps[] = {{0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}, {0x0000ff00, 8}};
  TURING_UNROLL(4)
  for (int i = 0; i < 4; ++i)
    word = swap_bits(word, kSwaps[Packs ? i : 3 - i].mask, kSwaps[Packs ? i : 3 - i].distance);
  return word;
}

// Copies a member of a stored block to the panel, or back.
template <bool Packs, class Packed>
TURING_ANYWHERE void carry(void* stored, Packed& packed) {
  if constexpr (Packs) {
    std::memcpy(&packed, stored, sizeof packed);
  } else {
    std::memcpy(stored, &packed, sizeof packed);
  }
}

template <bool Packs, class Block, class Scales>
TURING_ANYWHERE void carry_scales(Block& block, Scales& scales, int row) {
  const auto carry_bytes = [&](auto& stored, auto& packed) {
    TURING_UNROLL(16)
    for (size_t i = 0; i < sizeof stored; ++i) carry<Packs>(&stored[i], packed[i][row]);
  };
  if constexpr (requires { scales.scale; }) carry<Packs>(static_cast<void*>(&block.scale), scales.scale[row]);
  if constexpr (requires { scales.min_scale; }) carry<Packs>(&block.min_scale, scales.min_scale[row]);
  if constexpr (requires { scales.offset; }) carry<Packs>(&block.offset, scales.offset[row]);
  if constexpr (requires { scales.zero; }) carry<Packs>(&block.zero, scales.zero[row]);
  if constexpr (requires { scales.exponent; }) carry<Packs>(&block.exponent, scales.exponent[row]);
  if constexpr (requires { scales.parts; }) carry_bytes(block.parts, scales.parts);
  if constexpr (requires { scales.part_scales; }) carry_bytes(block.part_scales, scales.part_scales);
  if constexpr (std::is_base_of_v<EightParts, Block> && Packs) {
    uint32_t min_nibbles = 0;
    TURING_UNROLL(8)
    for (int j = 0; j < 8; ++j) {
      min_nibbles |= (block.part_min(j) & 15U) << 4 * j;
      scales.part_bytes[j][row] = block.part_scale(j) | block.part_min(j) >> 4 << 6;
    }
    scales.min_nibbles[row] = min_nibbles;
  } else if constexpr (std::is_base_of_v<EightParts, Block>) {
    for (int j = 0; j < 8; ++j) {
      const auto both = static_cast<uint8_t>(scales.part_bytes[j][row]);
      block.set_part(j, both & 63, (scales.min_nibbles[row] >> 4 * j & 15) | (both >> 2 & 48));
    }
  }
}

template <bool Packs, int Bits, class Block, class Lines>
TURING_ANYWHERE void carry_slice(Block& block, int slice, Lines& lines, int row) {
  if constexpr (StoresLines<Block>) {
    TURING_UNROLL(4)
    for (int i = 0; i < 4; ++i) carry<Packs>(block.nibbles + 16 * slice + 4 * i, lines[i][row]);
    if constexpr (Bits == 5 && Packs) lines[4][row] = transpose_bits<true>(word(block.high_bits, 0));
    if constexpr (Bits == 5 && !Packs) set_word(block.high_bits, 0, transpose_bits<false>(lines[4][row]));
  } else if constexpr (Packs) {
    uint32_t words[Bits] = {};
    TURING_UNROLL(8)
    for (int group = 0; group < 8; ++group) {
      uint32_t codes = kSignBits<Block>;
      for_each_stored_field(block, 8 * slice + group,
                            [&](void* from, int index, int shift, int bits, int at) {
                              codes ^= moved(word(from, index), shift, bits, at);
                            });
      for_each_code_field<Bits>(group, [&](int line, int shift, int bits, int at) {
        words[line] |= moved(codes, at, bits, shift);
      });
    }
    TURING_UNROLL(8)
    for (int line = 0; line < Bits; ++line) lines[line][row] = words[line];
  } else {
    for (int group = 0; group < 8; ++group) {
      uint32_t codes = kSignBits<Block>;
      for_each_code_field<Bits>(group, [&](int line, int shift, int bits, int at) {
        codes ^= moved(lines[line][row], shift, bits, at);
      });
      for_each_stored_field(block, 8 * slice + group, [&](void* to, int index, int shift, int bits, int at) {
        set_word(to, index, word(to, index) | moved(codes, at, bits, shift));
      });
    }
  }
}

// When unpacking, `block` starts as zeros.
template <bool Packs, class Block, class Panel>
TURING_ANYWHERE void carry_block(Block& block, Panel& panel, int row) {
  if constexpr (std::is_same_v<Block, BlockF8>) {
    carry<Packs>(&block.scale, panel.scale[row]);
    for (int i = 0; i < kSliceColumns; ++i) carry<Packs>(block.codes + 2 * i, panel.pairs[i][row]);
  } else {
    carry_scales<Packs>(block, panel.scales, row);
    TURING_UNROLL(8)
    for (int slice = 0; slice < Panel::kSlices; ++slice)
      carry_slice<Packs, Panel::kBits>(block, slice, panel.codes[slice], row);
  }
}

// Only as much of a block as one slice of 32 numbers depends on. It starts as zeros.
template <class Block>
TURING_ANYWHERE void unpack_slice(Block& block, const PanelOf<Block>& panel, int row, int slice) {
  if constexpr (std::is_same_v<Block, BlockF8>) {
    carry_block<false>(block, panel, row);
  } else {
    carry_scales<false>(block, panel.scales, row);
    carry_slice<false, PanelOf<Block>::kBits>(block, slice, panel.codes[slice], row);
  }
}

}  // namespace turing::packing
