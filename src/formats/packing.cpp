#include "formats/packing.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "formats/panel_rows.hpp"

namespace turing {
namespace {

using namespace packing;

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
  Layout layout{};
  with_block(type, [&]<class Block>() {
    if constexpr (std::is_class_v<Block>) {
      layout = kBlocks<Block, PanelOf<Block>>;
    } else {
      layout = kFloats<std::conditional_t<sizeof(Block) == 2, uint16_t, float>>;
    }
  });
  return layout;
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
