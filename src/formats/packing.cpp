#include "formats/packing.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "formats/blocks.hpp"
#include "formats/panels.hpp"

// Each layout is described once, and that description is followed in either direction.
namespace turing {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kEachByte = 0x01010101;

uint32_t word(const void* words, int index) {
  uint32_t value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(words) + 4 * index, sizeof value);
  return value;
}

void set_word(void* words, int index, uint32_t value) {
  std::memcpy(static_cast<std::byte*>(words) + 4 * index, &value, sizeof value);
}

// `bits` bits of each of a word's bytes, moved from bit `from` to bit `to`.
uint32_t moved(uint32_t word, int from, int bits, int to) {
  return (word >> from & kEachByte * ((1 << bits) - 1)) << to;
}

// As for_each_code_field, for a stored block's groups: calls `field(words, index, shift, bits, at)`.
template <class Block, class Field>
inline __attribute__((always_inline)) void for_each_stored_field(Block& block, int g, const Field& field) {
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
uint32_t swap_bits(uint32_t word, uint32_t mask, int distance) {
  const uint32_t different = (word ^ word >> distance) & mask;
  return word ^ different ^ different << distance;
}

// Moves bit 4 * g + i to bit 8 * i + g, which rotates its index, or back.
template <bool Packs>
uint32_t transpose_bits(uint32_t word) {
  constexpr struct {
    uint32_t mask;
    int distance;
  } kSwaps[] = {{0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}, {0x0000ff00, 8}};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i)
    word = swap_bits(word, kSwaps[Packs ? i : 3 - i].mask, kSwaps[Packs ? i : 3 - i].distance);
  return word;
}

// Copies a member of a stored block to the panel, or back.
template <bool Packs, class Packed>
void carry(void* stored, Packed& packed) {
  if constexpr (Packs) {
    std::memcpy(&packed, stored, sizeof packed);
  } else {
    std::memcpy(stored, &packed, sizeof packed);
  }
}

template <bool Packs, class Block, class Scales>
void carry_scales(Block& block, Scales& scales, int row) {
  const auto carry_bytes = [&](auto& stored, auto& packed) {
#pragma GCC unroll 16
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
#pragma GCC unroll 8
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
void carry_slice(Block& block, int slice, Lines& lines, int row) {
  if constexpr (StoresLines<Block>) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) carry<Packs>(block.nibbles + 16 * slice + 4 * i, lines[i][row]);
    if constexpr (Bits == 5 && Packs) lines[4][row] = transpose_bits<true>(word(block.high_bits, 0));
    if constexpr (Bits == 5 && !Packs) set_word(block.high_bits, 0, transpose_bits<false>(lines[4][row]));
  } else if constexpr (Packs) {
    uint32_t words[Bits] = {};
#pragma GCC unroll 8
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
#pragma GCC unroll 8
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
void carry_block(Block& block, Panel& panel, int row) {
  if constexpr (std::is_same_v<Block, BlockF8>) {
    carry<Packs>(&block.scale, panel.scale[row]);
    for (int i = 0; i < kSliceColumns; ++i) carry<Packs>(block.codes + 2 * i, panel.pairs[i][row]);
  } else {
    carry_scales<Packs>(block, panel.scales, row);
#pragma GCC unroll 8
    for (int slice = 0; slice < Panel::kSlices; ++slice)
      carry_slice<Packs, Panel::kBits>(block, slice, panel.codes[slice], row);
  }
}

// What `carry_block` does for four rows whose four-bit codes are lines already, as one transposition.
template <class Block, class Panel>
void pack_four_rows(const std::byte* first, size_t row_bytes, Panel& panel, int row) {
  using Words = uint32_t __attribute__((vector_size(16)));
  Block blocks[4];
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    std::memcpy(&blocks[i], first + i * row_bytes, sizeof(Block));
    carry_scales<true>(blocks[i], panel.scales, row + i);
  }
  for (int slice = 0; slice < Panel::kSlices; ++slice) {
    Words words[4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      std::memcpy(&words[i], first + i * row_bytes + offsetof(Block, nibbles) + 16 * slice, 16);
#pragma GCC unroll 2
    for (int round = 0; round < 2; ++round) {
      const Words a = words[0], b = words[1], c = words[2], d = words[3];
      words[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
      words[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
      words[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
      words[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) std::memcpy(&panel.codes[slice][i][row], &words[i], 16);
  }
}

template <class Block, class Panel>
void pack_blocks(const std::byte* rows, int count, size_t row_bytes, std::byte* out) {
  static_assert(sizeof(Panel) == kPanelRows * sizeof(Block));
  for (size_t b = 0; b < row_bytes / sizeof(Block); ++b, rows += sizeof(Block)) {
    Panel& panel = reinterpret_cast<Panel*>(out)[b];
    int row = 0;
    if constexpr (StoresLines<Block> && !requires(Block block) { block.high_bits; }) {
      for (; row + 4 <= count; row += 4) pack_four_rows<Block>(rows + row * row_bytes, row_bytes, panel, row);
    }
    for (; row < count; ++row) {
      Block block;
      std::memcpy(&block, rows + row * row_bytes, sizeof block);
      carry_block<true>(block, panel, row);
    }
  }
}

// One panel. `pack` takes `count` rows and leaves the rest as they are; `unpack` gives one.
struct Layout {
  void (*pack)(const std::byte* rows, int count, size_t row_bytes, std::byte* panel);
  void (*unpack)(const std::byte* panel, int row, size_t row_bytes, std::byte* out);
};

template <class Block, class Panel>
constexpr Layout kBlocks{pack_blocks<Block, Panel>,
                         [](const std::byte* panel, int row, size_t row_bytes, std::byte* out) {
                           for (size_t b = 0; b < row_bytes / sizeof(Block); ++b) {
                             Block block{};
                             carry_block<false>(block, reinterpret_cast<const Panel*>(panel)[b], row);
                             std::memcpy(out + b * sizeof block, &block, sizeof block);
                           }
                         }};

template <class Element>
constexpr Layout kFloats{
    [](const std::byte* rows, int count, size_t row_bytes, std::byte* panel) {
      // A slice at a time, so that both sides of the transposition stay in the first-level cache.
      const size_t columns = row_bytes / sizeof(Element);
      for (size_t first = 0; first < columns; first += kSliceColumns) {
        auto& slice = reinterpret_cast<PanelFloat<Element>*>(panel)[first / kSliceColumns];
        const size_t width = std::min<size_t>(kSliceColumns, columns - first);
        for (int row = 0; row < count; ++row) {
          const auto* values = reinterpret_cast<const Element*>(rows + row * row_bytes) + first;
#pragma GCC unroll 8
          for (size_t i = 0; i < width; ++i) slice.values[i][row] = values[i];
        }
      }
    },
    [](const std::byte* panel, int row, size_t row_bytes, std::byte* out) {
      for (size_t at = 0; at < row_bytes; at += sizeof(Element))
        std::memcpy(out + at, panel + at * kPanelRows + row * sizeof(Element), sizeof(Element));
    }};

Layout layout_of(ElementType type) {
  switch (type) {
    case ElementType::kF32: return kFloats<float>;
    case ElementType::kF16:
    case ElementType::kBF16: return kFloats<uint16_t>;
    case ElementType::kQ8_0: return kBlocks<BlockQ8_0, PanelQ8_0>;
    case ElementType::kQ5_0: return kBlocks<BlockQ5_0, PanelQ5_0>;
    case ElementType::kQ4_0:
    case ElementType::kIQ4_NL: return kBlocks<BlockQ4_0, PanelQ4_0>;
    case ElementType::kQ6_K: return kBlocks<BlockQ6_K, PanelQ6_K>;
    case ElementType::kQ4_K: return kBlocks<BlockQ4_K, PanelQ4_K>;
    case ElementType::kQ4_1: return kBlocks<BlockQ4_1, PanelQ4_1>;
    case ElementType::kQ5_1: return kBlocks<BlockQ5_1, PanelQ5_1>;
    case ElementType::kQ2_K: return kBlocks<BlockQ2_K, PanelQ2_K>;
    case ElementType::kQ3_K: return kBlocks<BlockQ3_K, PanelQ3_K>;
    case ElementType::kQ5_K: return kBlocks<BlockQ5_K, PanelQ5_K>;
    case ElementType::kIQ4_XS: return kBlocks<BlockIQ4_XS, PanelIQ4_XS>;
    case ElementType::kMXFP4: return kBlocks<BlockMXFP4, PanelMXFP4>;
    case ElementType::kU4_G32: return kBlocks<BlockU4<32>, PanelU4<32>>;
    case ElementType::kU4_G128: return kBlocks<BlockU4<128>, PanelU4<128>>;
    case ElementType::kU8_G32: return kBlocks<BlockU8, PanelU8>;
    case ElementType::kF8_G64: return kBlocks<BlockF8, PanelF8>;
  }
  __builtin_unreachable();
}

}  // namespace

std::string layout_name(ElementType type) { return fmt::format("{}.panels1", info(type).name); }

size_t panel_bytes(ElementType type, int columns) {
  return kPanelRows * stored_bytes(type, round_up(int64_t{columns}, kSliceColumns));
}

size_t packed_bytes(ElementType type, int rows, int columns) {
  return round_up(divide_up(int64_t{rows}, kPanelRows) * panel_bytes(type, columns), 64);
}

void pack_panels(const MatrixSource& source, int first_panel, int count, std::byte* out) {
  const size_t bytes = panel_bytes(source.type, source.columns);
  std::vector<std::byte> stored(kPanelRows * source.row_bytes());
  for (int panel = first_panel; panel < first_panel + count; ++panel, out += bytes) {
    const int rows = std::min(kPanelRows, source.rows - panel * kPanelRows);
    source.read(panel * kPanelRows, rows, stored.data());
    if (rows < kPanelRows || source.columns % kSliceColumns != 0) std::fill_n(out, bytes, std::byte{0});
    layout_of(source.type).pack(stored.data(), rows, source.row_bytes(), out);
  }
}

MatrixSource unpack_panels(ElementType type, int rows, int columns, const std::byte* packed) {
  return {type, rows, columns, [=](int first_row, int count, std::byte* out) {
            const size_t row_bytes = stored_bytes(type, columns);
            for (int row = first_row; row < first_row + count; ++row, out += row_bytes) {
              layout_of(type).unpack(packed + row / kPanelRows * panel_bytes(type, columns), row % kPanelRows,
                                     row_bytes, out);
            }
          }};
}

}  // namespace turing
