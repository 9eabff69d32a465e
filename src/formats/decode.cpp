#include "formats/decode.hpp"

#include <cstring>

#include "formats/blocks.hpp"

namespace turing {
namespace {

float number(float value, int) { return value; }
float number(Half value, int) { return to_float(value); }
float number(BFloat value, int) { return to_float(value); }
float number(const BlockQ8_0& block, int i) { return to_float(block.scale) * (block.code(i) - 128); }
float number(const BlockQ5_0& block, int i) { return to_float(block.scale) * (block.code(i) - 16); }
float number(const BlockQ4_0& block, int i) { return to_float(block.scale) * (block.code(i) - 8); }

float number(const BlockQ6_K& block, int i) {
  const int8_t part_scale = block.part_scales[i / 16];
  return to_float(block.scale) * part_scale * (block.code(i) - 32);
}

float number(const BlockQ4_K& block, int i) {
  return to_float(block.scale) * block.part_scale(i / 32) * block.code(i) -
         to_float(block.min_scale) * block.part_min(i / 32);
}

template <class Block, int Size>
void decode_blocks(const std::byte* stored, std::span<float> out) {
  for (size_t first = 0; first < out.size(); first += Size, stored += sizeof(Block)) {
    Block block;
    std::memcpy(&block, stored, sizeof block);
    for (int i = 0; i < Size; ++i) out[first + i] = number(block, i);
  }
}

}  // namespace

void decode(ElementType type, const std::byte* stored, std::span<float> out) {
  switch (type) {
    case ElementType::kF32: return decode_blocks<float, 1>(stored, out);
    case ElementType::kF16: return decode_blocks<Half, 1>(stored, out);
    case ElementType::kBF16: return decode_blocks<BFloat, 1>(stored, out);
    case ElementType::kQ8_0: return decode_blocks<BlockQ8_0, 32>(stored, out);
    case ElementType::kQ5_0: return decode_blocks<BlockQ5_0, 32>(stored, out);
    case ElementType::kQ4_0: return decode_blocks<BlockQ4_0, 32>(stored, out);
    case ElementType::kQ6_K: return decode_blocks<BlockQ6_K, 256>(stored, out);
    case ElementType::kQ4_K: return decode_blocks<BlockQ4_K, 256>(stored, out);
  }
}

}  // namespace turing
