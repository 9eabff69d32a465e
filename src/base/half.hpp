#pragma once

#include <bit>
#include <cstdint>

namespace turing {

// The bits of an IEEE binary16 number, and of the upper half of a float.
enum class Half : uint16_t {};
enum class BFloat : uint16_t {};

inline constexpr float kMaxHalf = 65504.0F;

constexpr float to_float(BFloat value) { return std::bit_cast<float>(static_cast<uint32_t>(value) << 16); }

constexpr float to_float(Half value) {
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t sign = (bits & 0x8000) << 16;
  const uint32_t moved = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | moved);
  // The product corrects the exponent's bias, of subnormal halves too.
  return std::bit_cast<float>(sign | moved) * 0x1p112F;
}

// Both conversions round to nearest, ties to even.
constexpr BFloat to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (value != value) return static_cast<BFloat>(bits >> 16 | 0x40);
  return static_cast<BFloat>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

constexpr Half to_half(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  const auto magnitude = std::bit_cast<float>(bits);
  if (value != value) return static_cast<Half>(sign | 0x7e00);
  if (magnitude >= 65520.0F) return static_cast<Half>(sign | 0x7c00);
  // Floats next to 0.5 are 2^-24 apart, as subnormal halves are.
  if (magnitude < 0x1p-14F)
    return static_cast<Half>(sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff));
  return static_cast<Half>(sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

}  // namespace turing
