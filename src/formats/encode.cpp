#include "formats/encode.hpp"

#include <array>
#include <functional>
#include <limits>

#include "base/error.hpp"
#include "formats/grid_fit.hpp"

namespace turing {
namespace {

using namespace grid_fit;

constexpr int kLargestBlock = 256;
using Codes = std::array<uint8_t, kLargestBlock>;

template <int Bits>
using Signed = EvenLevels<-(1 << (Bits - 1)), (1 << (Bits - 1)) - 1>;
template <int Bits>
using Unsigned = EvenLevels<0, (1 << Bits) - 1>;

// --- The search, which all formats share

// One block's numbers. Uneven weights reward a longer search, since some scale then suits the few numbers
// that matter; and whoever calibrates has time for it.
struct Numbers {
  const float* values;
  const float* weights;
  bool is_calibrated;

  template <class Levels, int Size>
  Group<Levels, Size> part(int index) const {
    return {values + index * Size, weights + index * Size};
  }

  Stretches widened(Stretches plain) const {
    return is_calibrated ? Stretches{2 * plain.first, 2 * plain.last, 4 * plain.count} : plain;
  }

  // Calls `visit` with the whole numbers around `value`, within bounds.
  template <class Visit>
  void around(float value, int lowest, int highest, Visit visit) const {
    const int below = static_cast<int>(std::floor(std::clamp<float>(value, lowest, highest - 1)));
    const int further = is_calibrated ? 1 : 0;
    for (int whole = std::max(lowest, below - further); whole <= std::min(highest, below + 1 + further);
         ++whole)
      visit(whole);
  }
};

// For 32 numbers with one scale.
template <class Levels>
Half fit_block(const Numbers& numbers, Stretches stretches, Codes& codes) {
  const auto group = numbers.part<Levels, 32>(0);
  const Half scale = to_half(group.fit_scale(numbers.widened(stretches), numbers.is_calibrated));
  group.write_codes({to_float(scale)}, codes.data());
  return scale;
}

// For 32 numbers with a scale and an offset.
template <class Levels, class Block>
void fit_block_with_offset(Block& block, const Numbers& numbers, Stretches stretches, Codes& codes) {
  const auto group = numbers.part<Levels, 32>(0);
  const Grid grid = group.fit_scale_and_offset(numbers.widened(stretches), kMaxHalf);
  block.scale = to_half(grid.scale);
  block.offset = to_half(std::max(grid.offset, -kMaxHalf));
  group.write_codes({to_float(block.scale), to_float(block.offset)}, codes.data());
}

// For 256 numbers in parts, whose scales are multiples of one unit, from -reach to reach - 1. Each part is
// fitted freely, then takes the nearby multiple that costs least. Returns the unit.
template <class Levels, int Size, class SetPart>
Half fit_parts(const Numbers& numbers, Stretches stretches, int reach, Codes& codes, SetPart set_part) {
  std::array<float, kLargestBlock / Size> scales;
  for (size_t part = 0; part < scales.size(); ++part)
    scales[part] =
        numbers.part<Levels, Size>(part).fit_scale(numbers.widened(stretches), numbers.is_calibrated);
  const Half stored_unit =
      to_half(std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); }) / -reach);
  const float unit = to_float(stored_unit);

  for (size_t part = 0; part < scales.size(); ++part) {
    const auto group = numbers.part<Levels, Size>(part);
    int best = 0;
    float least_error = std::numeric_limits<float>::infinity();
    numbers.around(scales[part] * inverse(unit), -reach, reach - 1, [&](int multiple) {
      if (const float error = group.squared_error({unit * multiple}); error < least_error)
        least_error = error, best = multiple;
    });
    set_part(part, best);
    group.write_codes({unit * best}, &codes[part * Size]);
  }
  return stored_unit;
}

// Likewise, for parts with a scale and a minimum, each from 0 to `reach` of its own unit.
template <class Levels, int Size, class Block, class SetPart>
void fit_parts_with_minima(Block& block, const Numbers& numbers, Stretches stretches, int reach, Codes& codes,
                           SetPart set_part) {
  std::array<Grid, kLargestBlock / Size> fits;
  for (size_t part = 0; part < fits.size(); ++part)
    fits[part] = numbers.part<Levels, Size>(part).fit_scale_and_offset(numbers.widened(stretches), 0);
  block.scale = to_half(std::ranges::max(fits, {}, &Grid::scale).scale / reach);
  block.min_scale = to_half(-std::ranges::min(fits, {}, &Grid::offset).offset / reach);
  const float scale_unit = to_float(block.scale), min_unit = to_float(block.min_scale);
  const auto grid = [&](int scale, int min) { return Grid{scale_unit * scale, -min_unit * min}; };

  for (size_t part = 0; part < fits.size(); ++part) {
    const auto group = numbers.part<Levels, Size>(part);
    int best_scale = 0, best_min = 0;
    float least_error = std::numeric_limits<float>::infinity();
    numbers.around(fits[part].scale * inverse(scale_unit), 0, reach, [&](int scale) {
      numbers.around(-fits[part].offset * inverse(min_unit), 0, reach, [&](int min) {
        const float error = group.squared_error(grid(scale, min));
        if (error < least_error) least_error = error, best_scale = scale, best_min = min;
      });
    });
    set_part(part, best_scale, best_min);
    group.write_codes(grid(best_scale, best_min), &codes[part * Size]);
  }
}

// --- Each format's bits

// Spreads `Bits` bits of each of `count` codes, from bit `shift` up, over zeroed bytes: runs of `Run` codes
// fill `Run` bytes from their low bits to their high ones, and then the next `Run` bytes.
template <int Bits, int Run>
void pack(const Codes& codes, int count, int shift, uint8_t* bytes) {
  constexpr int kPerByte = 8 / Bits;
  for (int run = 0; run < count / Run; ++run) {
    for (int i = 0; i < Run; ++i)
      bytes[run / kPerByte * Run + i] |= (codes[run * Run + i] >> shift & ((1 << Bits) - 1))
                                         << run % kPerByte * Bits;
  }
}

constexpr Stretches kCoarse{-0.8F, 0.8F, 4};
constexpr Stretches kFine{-3.0F, 0.5F, 8};
constexpr Stretches kWithOffset{-0.7F, 1.05F, 5};
constexpr Stretches kIq4{-20, 16, 7};

void fill(float& out, const Numbers& numbers, Codes&) { out = *numbers.values; }
void fill(Half& out, const Numbers& numbers, Codes&) { out = to_half(*numbers.values); }
void fill(BFloat& out, const Numbers& numbers, Codes&) { out = to_bfloat(*numbers.values); }

// Never uses -128, whose sign cannot be flipped: integer kernels rely on that.
void fill(BlockQ8_0& block, const Numbers& numbers, Codes& codes) {
  const auto group = numbers.part<EvenLevels<-127, 127>, 32>(0);
  block.scale = to_half(std::abs(group.peak()) / 127);
  group.write_codes({to_float(block.scale)}, codes.data());
  for (int i = 0; i < 32; ++i) block.values[i] = static_cast<int8_t>(codes[i] - 127);
}

void fill(BlockQ4_0& block, const Numbers& numbers, Codes& codes) {
  block.scale = fit_block<Signed<4>>(numbers, kCoarse, codes);
  pack<4, 16>(codes, 32, 0, block.nibbles);
}

void fill(BlockQ5_0& block, const Numbers& numbers, Codes& codes) {
  block.scale = fit_block<Signed<5>>(numbers, kCoarse, codes);
  pack<4, 16>(codes, 32, 0, block.nibbles);
  pack<1, 1>(codes, 32, 4, block.high_bits);
}

void fill(BlockIQ4_NL& block, const Numbers& numbers, Codes& codes) {
  block.scale = fit_block<Iq4Levels>(numbers, kIq4, codes);
  pack<4, 16>(codes, 32, 0, block.nibbles);
}

void fill(BlockQ4_1& block, const Numbers& numbers, Codes& codes) {
  fit_block_with_offset<Unsigned<4>>(block, numbers, kWithOffset, codes);
  pack<4, 16>(codes, 32, 0, block.nibbles);
}

void fill(BlockQ5_1& block, const Numbers& numbers, Codes& codes) {
  fit_block_with_offset<Unsigned<5>>(block, numbers, kWithOffset, codes);
  pack<4, 16>(codes, 32, 0, block.nibbles);
  pack<1, 1>(codes, 32, 4, block.high_bits);
}

void fill(BlockQ2_K& block, const Numbers& numbers, Codes& codes) {
  fit_parts_with_minima<Unsigned<2>, 16>(
      block, numbers, {-0.4F, 1.05F, 5}, 15, codes,
      [&](int part, int scale, int min) { block.parts[part] = scale | min << 4; });
  pack<2, 32>(codes, 256, 0, block.bit_pairs);
}

void fill(BlockQ3_K& block, const Numbers& numbers, Codes& codes) {
  Codes scales;
  block.scale = fit_parts<Signed<3>, 16>(numbers, kCoarse, 32, codes,
                                         [&](int part, int scale) { scales[part] = scale + 32; });
  pack<4, 8>(scales, 16, 0, block.parts);
  pack<2, 4>(scales, 16, 4, block.parts + 8);
  pack<2, 32>(codes, 256, 0, block.bit_pairs);
  pack<1, 32>(codes, 256, 2, block.high_bits);
}

void fill(BlockQ4_K& block, const Numbers& numbers, Codes& codes) {
  fit_parts_with_minima<Unsigned<4>, 32>(block, numbers, kWithOffset, 63, codes,
                                         std::bind_front(&EightParts::set_part, &block));
  pack<4, 32>(codes, 256, 0, block.nibbles);
}

void fill(BlockQ5_K& block, const Numbers& numbers, Codes& codes) {
  fit_parts_with_minima<Unsigned<5>, 32>(block, numbers, kWithOffset, 63, codes,
                                         std::bind_front(&EightParts::set_part, &block));
  pack<4, 32>(codes, 256, 0, block.nibbles);
  pack<1, 32>(codes, 256, 4, block.high_bits);
}

void fill(BlockQ6_K& block, const Numbers& numbers, Codes& codes) {
  block.scale = fit_parts<Signed<6>, 16>(numbers, kFine, 128, codes, [&](int part, int scale) {
    block.part_scales[part] = static_cast<int8_t>(scale);
  });
  pack<4, 64>(codes, 256, 0, block.nibbles);
  pack<2, 32>(codes, 256, 4, block.high_bits);
}

void fill(BlockIQ4_XS& block, const Numbers& numbers, Codes& codes) {
  Codes scales;
  block.scale = fit_parts<Iq4Levels, 32>(numbers, kIq4, 32, codes,
                                         [&](int part, int scale) { scales[part] = scale + 32; });
  pack<2, 1>(scales, 8, 4, block.parts);
  pack<4, 1>(scales, 8, 0, block.parts + 2);
  pack<4, 16>(codes, 256, 0, block.nibbles);
}

}  // namespace

void encode(ElementType type, std::span<const float> values, std::byte* stored,
            std::span<const float> importance) {
  std::array<float, kLargestBlock> even;
  even.fill(1);
  Codes codes;
  with_block(type, [&]<class Block>() {
    if constexpr (requires(Block & block) { fill(block, Numbers{}, codes); }) {
      const size_t size = info(type).block_size;
      for (size_t first = 0; first < values.size(); first += size, stored += sizeof(Block)) {
        Block block{};
        fill(block,
             {&values[first], importance.empty() ? even.data() : &importance[first], !importance.empty()},
             codes);
        std::memcpy(stored, &block, sizeof block);
      }
    } else {
      invariant(false, "only types with an encoder are written");
    }
  });
}

}  // namespace turing
