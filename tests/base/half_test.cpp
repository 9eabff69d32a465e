#include "base/half.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace turing {
namespace {

TEST(Half, EveryFiniteValueIsWhatTheStandardDefines) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10, fraction = bits & 1023;
    const auto value = static_cast<float>(exponent == 0 ? std::ldexp(fraction, -24)
                                                        : std::ldexp(1024 + fraction, exponent - 25));
    ASSERT_EQ(to_float(static_cast<Half>(bits)), value);
    ASSERT_EQ(to_float(static_cast<Half>(bits | 0x8000)), -value);
    ASSERT_EQ(to_half(-value), static_cast<Half>(bits | 0x8000));
  }
}

TEST(Half, RoundsToNearestAndTiesToEven) {
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const auto below = static_cast<Half>(bits), above = static_cast<Half>(bits + 1);
    const float middle = (to_float(below) + to_float(above)) / 2;
    ASSERT_EQ(to_half(std::nextafter(middle, 0.0F)), below);
    ASSERT_EQ(to_half(middle), bits % 2 == 0 ? below : above);
    ASSERT_EQ(to_half(std::nextafter(middle, INFINITY)), above);
  }
}

TEST(Half, OverflowsToInfinityAndKeepsNan) {
  EXPECT_EQ(to_float(to_half(65519.0F)), kMaxHalf);
  EXPECT_EQ(to_float(to_half(-65520.0F)), -INFINITY);
  EXPECT_TRUE(std::isnan(to_float(to_half(NAN))));
}

TEST(BFloat, RoundsToNearestAndTiesToEven) {
  EXPECT_EQ(to_float(to_bfloat(257.0F)), 256.0F);
  EXPECT_EQ(to_float(to_bfloat(257.1F)), 258.0F);
  EXPECT_EQ(to_float(to_bfloat(259.0F)), 260.0F);
  EXPECT_TRUE(std::isnan(to_float(to_bfloat(std::bit_cast<float>(0x7f800001)))));
}

}  // namespace
}  // namespace turing
