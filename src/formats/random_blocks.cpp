#include "formats/random_blocks.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "formats/blocks.hpp"

namespace turing {
namespace {

// About how many times its scale a random block's numbers are.
float spread_of(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kQ6_K:
    case kIQ4_XS: return 1024;
    case kQ5_K: return 512;
    case kQ4_K: return 256;
    case kU8_G32:
    case kF8_G64: return 128;
    case kQ8_0:
    case kIQ4_NL: return 64;
    case kQ3_K: return 32;
    case kQ2_K: return 16;
    case kQ5_0:
    case kQ5_1:
    case kU4_G32:
    case kU4_G128:
    case kMXFP4: return 8;
    default: return 4;
  }
}

void set_scales(float& number, float magnitude, float) { number = magnitude; }
void set_scales(Half& number, float magnitude, float) { number = to_half(magnitude); }
void set_scales(BFloat& number, float magnitude, float) { number = to_bfloat(magnitude); }
void set_scales(BlockF8& block, float, float scale) { block.scale = scale; }

void set_scales(BlockMXFP4& block, float, float scale) {
  block.exponent = 128 + std::max(std::ilogb(scale), -24);
}

template <class Block>
void set_scales(Block& block, float magnitude, float scale) {
  block.scale = to_half(scale);
  if constexpr (requires { block.offset; }) block.offset = to_half(-1.8F * magnitude);
  if constexpr (requires { block.min_scale; })
    block.min_scale = to_half(magnitude / (std::is_same_v<Block, BlockQ2_K> ? 12 : 32));
  if constexpr (requires { block.zero, block.nibbles; }) block.zero %= 17;
}

}  // namespace

void set_magnitude(ElementType type, std::byte* block, float magnitude) {
  with_block(type, [&]<class Block>() {
    Block copy;
    std::memcpy(&copy, block, sizeof copy);
    set_scales(copy, magnitude, magnitude / spread_of(type));
    std::memcpy(block, &copy, sizeof copy);
  });
}

MatrixSource random_matrix(ElementType type, int rows, int columns, uint32_t seed) {
  const int64_t row_bytes = stored_bytes(type, columns);
  auto bytes = std::make_shared<std::vector<std::byte>>(rows * row_bytes);
  std::mt19937 random(seed);
  for (std::byte& byte : *bytes) byte = static_cast<std::byte>(random());

  random.seed(seed);
  const auto largest = static_cast<float>(2 / std::sqrt(columns));
  std::uniform_real_distribution<float> magnitudes(-largest, largest);
  for (size_t at = 0; at < bytes->size(); at += info(type).block_bytes)
    set_magnitude(type, bytes->data() + at, magnitudes(random));
  return {type, rows, columns, [bytes, row_bytes](int first, int count, std::byte* out) {
            std::copy_n(bytes->data() + first * row_bytes, count * row_bytes, out);
          }};
}

}  // namespace turing
