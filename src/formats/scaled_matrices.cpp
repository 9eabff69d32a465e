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

// Rows `first` to `last` of a source, read in one piece: as floats, or else as they are stored.
template <class T>
class RowRun {
 public:
  RowRun(const MatrixSource& source, int first, int last) : first_(first), columns_(source.columns) {
    if (!source.read) return;
    const int count = last - first + 1;
    values_.resize(count * columns_);
    if constexpr (std::is_same_v<T, float>) {
      std::vector<std::byte> stored(count * source.row_bytes());
      source.read(first, count, stored.data());
      decode(source.type, stored.data(), values_);
    } else {
      source.read(first, count, reinterpret_cast<std::byte*>(values_.data()));
    }
  }

  std::span<const T> operator[](int row) const {
    return std::span(values_).subspan((row - first_) * columns_, columns_);
  }

 private:
  int first_;
  size_t columns_;
  std::vector<T> values_;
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
  const int last_row = first_row + count - 1, rows_in_word = parts.is_awq ? kPerWord : 1;
  const RowRun<uint32_t> codes(parts.codes, first_row / rows_in_word, last_row / rows_in_word);
  const RowRun<uint32_t> zeros(parts.zeros, first_row / kPerWord, last_row / kPerWord);
  const RowRun<float> scales(parts.scales, first_row, last_row);
  for (int row = first_row; row <= last_row; ++row) {
    // In a word of AWQ's, the even rows come before the odd ones.
    const int place = row % kPerWord, shift = Bits * (parts.is_awq ? place / 2 + place % 2 * 4 : place);
    const uint32_t* words = codes[row / rows_in_word].data();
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
  const int last_row = first_row + count - 1;
  const RowRun<uint32_t> codes(parts.codes, first_row, last_row);
  const RowRun<float> scales(parts.scales, first_row / parts.block_rows, last_row / parts.block_rows);
  for (int row = first_row; row <= last_row; ++row) {
    const std::span<const std::byte> bytes = std::as_bytes(codes[row]);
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

constexpr uint8_t kNanExponent = 255;

std::vector<uint8_t> read_bytes(const StoredTensor& stored, size_t first, size_t count) {
  std::vector<uint8_t> bytes(count);
  stored.file->read(stored.offset + first, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void read_fp4(const Fp4Parts& parts, int first_row, int count, std::byte* out) {
  constexpr size_t kCodeBytes = sizeof BlockMXFP4::nibbles, kHalf = kCodeBytes / 2;
  const size_t row_blocks = parts.columns / (2 * kCodeBytes), blocks = count * row_blocks;
  const std::vector<uint8_t> exponents = read_bytes(parts.exponents, first_row * row_blocks, blocks);
  if (std::ranges::count(exponents, kNanExponent) > 0)
    fail("tensor {} holds what is not a number", parts.name);
  // The codes wait at the end of `out`, where the blocks that are written never catch up with them.
  std::byte* codes = out + blocks;
  parts.codes.file->read(parts.codes.offset + first_row * row_blocks * kCodeBytes,
                         {codes, blocks * kCodeBytes});
  for (const uint8_t exponent : exponents) {
    uint8_t pairs[kCodeBytes];
    std::memcpy(pairs, codes, kCodeBytes);
    BlockMXFP4 block{exponent, {}};
    for (size_t i = 0; i < kHalf; ++i) {
      block.nibbles[2 * i] = (pairs[i] & 0x0f) | pairs[kHalf + i] << 4;
      block.nibbles[2 * i + 1] = pairs[i] >> 4 | (pairs[kHalf + i] & 0xf0);
    }
    std::memcpy(out, &block, sizeof block);
    codes += kCodeBytes;
    out += sizeof block;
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

MatrixSource powers_of_two(const StoredTensor& exponents) {
  const auto read = [exponents](int first_row, int count, std::byte* out) {
    const size_t columns = exponents.shape[1];
    for (const uint8_t exponent : read_bytes(exponents, first_row * columns, count * columns)) {
      const float power = exponent == kNanExponent ? NAN : std::ldexp(1.0F, exponent - 127);
      std::memcpy(out, &power, sizeof power);
      out += sizeof power;
    }
  };
  return {ElementType::kF32, static_cast<int>(exponents.shape[0]), static_cast<int>(exponents.shape[1]),
          read};
}

MatrixSource gather_fp4(const Fp4Parts& parts) {
  return {ElementType::kMXFP4, parts.rows, parts.columns, std::bind_front(read_fp4, parts)};
}

}  // namespace turing
