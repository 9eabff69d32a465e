#include "formats/scaled_matrices.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "formats/blocks.hpp"
#include "formats/decode.hpp"

namespace turing {
namespace {

// One row of a source at a time, which is read again only when another is asked for.
template <class T>
class CachedRow {
 public:
  explicit CachedRow(const MatrixSource& source) : source_(source), values_(source.columns) {}

  const std::vector<T>& operator[](int row) {
    if (row == std::exchange(row_, row)) return values_;
    if constexpr (std::is_same_v<T, float>) {
      std::vector<std::byte> stored(source_.row_bytes());
      source_.read(row, 1, stored.data());
      decode(source_.type, stored.data(), values_);
    } else {
      source_.read(row, 1, reinterpret_cast<std::byte*>(values_.data()));
    }
    return values_;
  }

 private:
  const MatrixSource& source_;
  std::vector<T> values_;
  int row_ = -1;
};

// BF16 has fewer digits than F16, so only a scale under 2^-17, of weights that are all but zero, is rounded.
Half half_scale(float scale, const std::string& name) {
  if (!(std::abs(scale) <= kMaxHalf)) fail("tensor {} has the scale {}, which F16 cannot hold", name, scale);
  return to_half(scale);
}

template <class Block, int Bits, int Size>
void read_integers(const IntegerParts& parts, int first_row, int count, std::byte* out) {
  constexpr int kPerWord = 32 / Bits;
  constexpr uint32_t kMask = (1U << Bits) - 1;
  CachedRow<uint32_t> codes(parts.codes), zeros(parts.zeros);
  CachedRow<float> scales(parts.scales);
  for (int row = first_row; row < first_row + count; ++row) {
    // In a word of AWQ's, the even rows come before the odd ones.
    const int place = row % kPerWord, shift = Bits * (parts.is_awq ? place / 2 + place % 2 * 4 : place);
    const uint32_t* words = codes[parts.is_awq ? row / kPerWord : row].data();
    for (int first = 0; first < parts.columns; first += Size, out += sizeof(Block)) {
      const int group = first / parts.group;
      Block block{};
      block.scale = half_scale(scales[row][group], parts.name);
      block.zero = parts.zeros.read ? ((zeros[row / kPerWord][group] >> shift) + parts.zero_offset) & kMask
                                    : 1U << (Bits - 1);
      for (int i = 0; i < Size; ++i) {
        const int column = first + i;
        const uint32_t code =
            parts.is_awq ? words[column] >> shift : words[column / kPerWord] >> (column % kPerWord * Bits);
        block.set_code(i, static_cast<int>(code & kMask));
      }
      std::memcpy(out, &block, sizeof block);
    }
  }
}

void read_fp8(const Fp8Parts& parts, int first_row, int count, std::byte* out) {
  CachedRow<uint32_t> codes(parts.codes);
  CachedRow<float> scales(parts.scales);
  for (int row = first_row; row < first_row + count; ++row) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(codes[row]));
    BlockF8 block{};
    for (size_t first = 0; first < bytes.size(); first += sizeof block.codes, out += sizeof block) {
      block.scale = scales[row / parts.block_rows][first / parts.block_columns];
      std::memcpy(block.codes, &bytes[first], sizeof block.codes);
      int highest = 0;
      for (const uint8_t code : block.codes) highest = std::max(highest, code & 0x7f);
      if (highest == 0x7f || !std::isfinite(block.scale))
        fail("tensor {} holds what is not a number", parts.name);
      std::memcpy(out, &block, sizeof block);
    }
  }
}

}  // namespace

ElementType integer_type(int bits, int columns, int group) {
  if (bits == 8) return ElementType::kU8_G32;
  return columns % 128 == 0 && group % 128 == 0 ? ElementType::kU4_G128 : ElementType::kU4_G32;
}

MatrixSource gather_integers(const IntegerParts& parts) {
  const ElementType type = integer_type(parts.bits, parts.columns, parts.group);
  const auto read = type == ElementType::kU8_G32    ? read_integers<BlockU8, 8, 32>
                    : type == ElementType::kU4_G128 ? read_integers<BlockU4<128>, 4, 128>
                                                    : read_integers<BlockU4<32>, 4, 32>;
  return {type, parts.rows, parts.columns, std::bind_front(read, parts)};
}

MatrixSource gather_fp8(const Fp8Parts& parts) {
  return {ElementType::kF8_G64, parts.codes.rows, parts.codes.columns * 4, std::bind_front(read_fp8, parts)};
}

}  // namespace turing
