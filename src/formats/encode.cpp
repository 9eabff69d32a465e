#include "formats/encode.hpp"

#include <limits>

#include "base/error.hpp"
#include "formats/blocks.hpp"
#include "formats/grid_fit.hpp"

namespace turing {
namespace {

using grid_fit::Grid;
using grid_fit::Group;
using grid_fit::inverse;

// In steps: how far past the grid's end each trial puts a group's extreme.
constexpr std::array kCoarseStretches{0.0F, -0.8F, -0.4F, 0.4F, 0.8F};
constexpr std::array kFineStretches{0.0F, -3.0F, -2.5F, -2.0F, -1.5F, -1.0F, -0.5F, 0.5F};
constexpr std::array kOffsetStretches{0.0F, -0.7F, -0.35F, 0.35F, 0.7F, 1.05F};

// The two whole numbers around `value`, within bounds.
std::array<int, 2> neighbours(float value, int lowest, int highest) {
  const int below = static_cast<int>(std::floor(std::clamp<float>(value, lowest, highest - 1)));
  return {below, below + 1};
}

// Fills the 32 `codes` of a block with steps from -reach to reach - 1, and returns its scale.
Half fit_block(const float* values, const float* weights, int reach, uint8_t* codes) {
  const Group<32> group(values, weights);
  const Half scale = to_half(group.fit_scale(reach, kCoarseStretches));
  group.write_codes({to_float(scale), 0, -reach, reach - 1}, codes);
  return scale;
}

// Byte i takes the low four bits of codes i and i + count.
void pack_nibbles(const uint8_t* codes, int count, uint8_t* bytes) {
  for (int i = 0; i < count; ++i) bytes[i] = (codes[i] & 15) | codes[i + count] << 4;
}

void fill(float& out, const float* value, const float*) { out = *value; }
void fill(Half& out, const float* value, const float*) { out = to_half(*value); }
void fill(BFloat& out, const float* value, const float*) { out = to_bfloat(*value); }

// Never uses -128, whose sign cannot be flipped: integer kernels rely on that.
void fill(BlockQ8_0& block, const float* values, const float* weights) {
  const Group<32> group(values, weights);
  block.scale = to_half(std::abs(group.peak()) / 127);
  uint8_t codes[32];
  group.write_codes({to_float(block.scale), 0, -127, 127}, codes);
  for (int i = 0; i < 32; ++i) block.values[i] = static_cast<int8_t>(codes[i] - 127);
}

void fill(BlockQ4_0& block, const float* values, const float* weights) {
  uint8_t codes[32];
  block.scale = fit_block(values, weights, 8, codes);
  pack_nibbles(codes, 16, block.nibbles);
}

void fill(BlockQ5_0& block, const float* values, const float* weights) {
  uint8_t codes[32];
  block.scale = fit_block(values, weights, 16, codes);
  pack_nibbles(codes, 16, block.nibbles);
  for (int i = 0; i < 32; ++i) block.high_bits[i / 8] |= codes[i] >> 4 << i % 8;
}

// The K types fit each part freely, then round its scales whichever way costs less.
void fill(BlockQ6_K& block, const float* values, const float* weights) {
  float scales[16];
  for (int part = 0; part < 16; ++part)
    scales[part] = Group<16>(values + 16 * part, weights + 16 * part).fit_scale(32, kFineStretches);
  block.scale = to_half(Group<16>(scales).peak() / -128);
  const float unit = to_float(block.scale);

  uint8_t codes[256];
  for (int part = 0; part < 16; ++part) {
    const Group<16> group(values + 16 * part, weights + 16 * part);
    const auto grid = [&](int multiple) { return Grid{unit * multiple, 0, -32, 31}; };
    const auto [below, above] = neighbours(scales[part] * inverse(unit), -128, 127);
    const int best = group.squared_error(grid(below)) <= group.squared_error(grid(above)) ? below : above;
    block.part_scales[part] = static_cast<int8_t>(best);
    group.write_codes(grid(best), codes + 16 * part);
  }
  for (int half = 0; half < 2; ++half) pack_nibbles(codes + 128 * half, 64, block.nibbles + 64 * half);
  for (int i = 0; i < 256; ++i) block.high_bits[i / 128 * 32 + i % 32] |= codes[i] >> 4 << i / 32 % 4 * 2;
}

void set_part(BlockQ4_K& block, int part, int scale, int min) {
  if (part < 4) {
    block.parts[part] |= scale;
    block.parts[part + 4] |= min;
  } else {
    block.parts[part + 4] = (scale & 15) | (min & 15) << 4;
    block.parts[part - 4] |= scale >> 4 << 6;
    block.parts[part] |= min >> 4 << 6;
  }
}

void fill(BlockQ4_K& block, const float* values, const float* weights) {
  Grid fits[8];
  float largest_scale = 0, largest_min = 0;
  for (int part = 0; part < 8; ++part) {
    fits[part] =
        Group<32>(values + 32 * part, weights + 32 * part).fit_scale_and_offset(15, kOffsetStretches);
    largest_scale = std::max(largest_scale, fits[part].scale);
    largest_min = std::max(largest_min, -fits[part].offset);
  }
  block.scale = to_half(largest_scale / 63);
  block.min_scale = to_half(largest_min / 63);
  const float scale_unit = to_float(block.scale), min_unit = to_float(block.min_scale);

  uint8_t codes[256];
  for (int part = 0; part < 8; ++part) {
    const Group<32> group(values + 32 * part, weights + 32 * part);
    const auto grid = [&](int scale, int min) { return Grid{scale_unit * scale, -min_unit * min, 0, 15}; };
    int best_scale = 0, best_min = 0;
    float least_error = std::numeric_limits<float>::infinity();
    for (const int scale : neighbours(fits[part].scale * inverse(scale_unit), 0, 63)) {
      for (const int min : neighbours(-fits[part].offset * inverse(min_unit), 0, 63)) {
        const float error = group.squared_error(grid(scale, min));
        if (error < least_error) least_error = error, best_scale = scale, best_min = min;
      }
    }
    set_part(block, part, best_scale, best_min);
    group.write_codes(grid(best_scale, best_min), codes + 32 * part);
  }
  for (int quarter = 0; quarter < 4; ++quarter)
    pack_nibbles(codes + 64 * quarter, 32, block.nibbles + 32 * quarter);
}

template <class Block, int Size>
void encode_blocks(std::span<const float> values, std::byte* stored, std::span<const float> importance) {
  std::array<float, Size> even;
  even.fill(1);
  for (size_t first = 0; first < values.size(); first += Size, stored += sizeof(Block)) {
    Block block{};
    fill(block, &values[first], importance.empty() ? even.data() : &importance[first]);
    std::memcpy(stored, &block, sizeof block);
  }
}

}  // namespace

void encode(ElementType type, std::span<const float> values, std::byte* stored,
            std::span<const float> importance) {
  switch (type) {
    case ElementType::kF32: return encode_blocks<float, 1>(values, stored, importance);
    case ElementType::kF16: return encode_blocks<Half, 1>(values, stored, importance);
    case ElementType::kBF16: return encode_blocks<BFloat, 1>(values, stored, importance);
    case ElementType::kQ8_0: return encode_blocks<BlockQ8_0, 32>(values, stored, importance);
    case ElementType::kQ5_0: return encode_blocks<BlockQ5_0, 32>(values, stored, importance);
    case ElementType::kQ4_0: return encode_blocks<BlockQ4_0, 32>(values, stored, importance);
    case ElementType::kQ6_K: return encode_blocks<BlockQ6_K, 256>(values, stored, importance);
    case ElementType::kQ4_K: return encode_blocks<BlockQ4_K, 256>(values, stored, importance);
    default: invariant(false, "only types with an encoder are written");
  }
}

}  // namespace turing
