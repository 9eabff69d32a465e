#include "compute/cpu/packed_matrix.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/arithmetic.hpp"
#include "compute/cpu/panels.hpp"
#include "formats/blocks.hpp"

namespace turing::cpu {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kEachByte = 0x01010101;

uint32_t word(const void* bytes, int index) {
  uint32_t value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(bytes) + 4 * index, sizeof value);
  return value;
}

// `bits` bits of each of a word's bytes, starting at bit `shift`.
uint32_t field(uint32_t word, int shift, int bits) { return word >> shift & kEachByte * ((1 << bits) - 1); }

void pack(const BlockQ8_0& block, PanelQ8_0& panel, int row) {
  panel.scale[row] = block.scale;
  for (int g = 0; g < 8; ++g) panel.codes[g][row] = word(block.values, g) ^ kEachByte * 0x80;
}

void pack(const BlockQ4_0& block, PanelQ4_0& panel, int row) {
  panel.scale[row] = block.scale;
  for (int g = 0; g < 4; ++g) panel.nibbles[g][row] = word(block.nibbles, g);
}

void pack(const BlockQ5_0& block, PanelQ5_0& panel, int row) {
  panel.scale[row] = block.scale;
  for (int g = 0; g < 4; ++g) panel.nibbles[g][row] = word(block.nibbles, g);
  for (int g = 0; g < 8; ++g) {
    // The product moves bit i of a nibble to bit 8i.
    panel.high_bits[row] |= ((word(block.high_bits, 0) >> 4 * g & 15) * 0x00204081 & kEachByte) << g;
  }
}

void pack(const BlockQ4_K& block, PanelQ4_K& panel, int row) {
  panel.scale[row] = block.scale;
  panel.min_scale[row] = block.min_scale;
  for (int j = 0; j < 8; ++j) {
    panel.min_nibbles[row] |= (block.part_min(j) & 15U) << 4 * j;
    panel.part_bytes[j][row] = block.part_scale(j) | block.part_min(j) >> 4 << 6;
    const auto group = [&](int g) { return field(word(block.nibbles, j / 2 * 8 + g), j % 2 * 4, 4); };
    for (int g = 0; g < 4; ++g) panel.nibbles[j][g][row] = group(g) | group(g + 4) << 4;
  }
}

void pack(const BlockQ6_K& block, PanelQ6_K& panel, int row) {
  panel.scale[row] = block.scale;
  const auto group = [&](int g) {
    return field(word(block.nibbles, g / 32 * 16 + g % 16), g / 16 % 2 * 4, 4) |
           field(word(block.high_bits, g / 32 * 8 + g % 8), g / 8 % 4 * 2, 2) << 4;
  };
  for (int j = 0; j < 16; ++j) {
    panel.part_scales[j][row] = block.part_scales[j];
    const uint32_t fourth = group(4 * j + 3);
    for (int g = 0; g < 3; ++g) panel.codes[j][g][row] = group(4 * j + g) | field(fourth, 2 * g, 2) << 6;
  }
}

template <class Block, class Panel>
void pack_blocks(const std::byte* rows, int row_count, size_t row_bytes, std::byte* out) {
  static_assert(sizeof(Panel) == kPanelRows * sizeof(Block));
  for (size_t b = 0; b < row_bytes / sizeof(Block); ++b) {
    for (int row = 0; row < row_count; ++row) {
      pack(reinterpret_cast<const Block*>(rows + row * row_bytes)[b], reinterpret_cast<Panel*>(out)[b], row);
    }
  }
}

// A slice at a time, so that both sides of the transposition stay in the first-level cache.
template <class Element>
void pack_floats(const std::byte* rows, int row_count, size_t row_bytes, std::byte* out) {
  const size_t columns = row_bytes / sizeof(Element);
  for (size_t first = 0; first < columns; first += kSliceColumns) {
    auto& panel = reinterpret_cast<PanelFloat<Element>*>(out)[first / kSliceColumns];
    const size_t count = std::min<size_t>(kSliceColumns, columns - first);
    for (int row = 0; row < row_count; ++row) {
      const auto* values = reinterpret_cast<const Element*>(rows + row * row_bytes) + first;
      for (size_t i = 0; i < count; ++i) panel.values[i][row] = values[i];
    }
  }
}

auto* packer(ElementType type) {
  switch (type) {
    case ElementType::kF32: return pack_floats<float>;
    case ElementType::kF16: return pack_floats<Half>;
    case ElementType::kBF16: return pack_floats<BFloat>;
    case ElementType::kQ8_0: return pack_blocks<BlockQ8_0, PanelQ8_0>;
    case ElementType::kQ5_0: return pack_blocks<BlockQ5_0, PanelQ5_0>;
    case ElementType::kQ4_0: return pack_blocks<BlockQ4_0, PanelQ4_0>;
    case ElementType::kQ6_K: return pack_blocks<BlockQ6_K, PanelQ6_K>;
    case ElementType::kQ4_K: return pack_blocks<BlockQ4_K, PanelQ4_K>;
  }
  __builtin_unreachable();
}

size_t bytes_of_panel(const MatrixSource& source) {
  return kPanelRows * stored_bytes(source.type, round_up(source.columns, kSliceColumns));
}

}  // namespace

size_t PackedMatrix::size_of(const MatrixSource& source) {
  return divide_up(source.rows, kPanelRows) * bytes_of_panel(source);
}

PackedMatrix::PackedMatrix(const MatrixSource& source, std::byte* memory, ThreadPool& pool)
    : Matrix(source.type, source.rows, source.columns),
      panels(divide_up(source.rows, kPanelRows)),
      panel_bytes(bytes_of_panel(source)),
      memory_(memory) {
  // Long runs keep each thread's reads sequential and its page faults apart from the others'.
  const int tasks = std::min(panels, pool.size());
  pool.run(tasks, [&](int task, int) {
    std::vector<std::byte> stored(kPanelRows * source.row_bytes());
    for (int index = int64_t{panels} * task / tasks; index < int64_t{panels} * (task + 1) / tasks; ++index) {
      const int count = std::min(kPanelRows, rows - index * kPanelRows);
      source.read(index * kPanelRows, count, stored.data());
      packer(type)(stored.data(), count, source.row_bytes(), memory_ + index * panel_bytes);
    }
  });
}

}  // namespace turing::cpu
