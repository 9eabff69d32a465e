#include "formats/matrix_source.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "formats/quant_mix.hpp"
#include "support/errors.hpp"

namespace turing {
namespace {

using enum ElementType;
using testing::ElementsAre;

MatrixSource source_of(const std::vector<float>& values, int columns) {
  return {kF32, static_cast<int>(values.size()) / columns, columns,
          [=](int first, int count, std::byte* out) {
            std::memcpy(out, &values[first * columns], sizeof(float) * count * columns);
          }};
}

std::vector<float> read(const MatrixSource& source, int first, int count) {
  std::vector<float> values(count * source.columns);
  source.read(first, count, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

TEST(MatrixSource, WrappersServeAnyRangeOfRows) {
  const std::vector<float> values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  EXPECT_THAT(read(slice_rows(source_of(values, 2), 2, 3), 1, 2), ElementsAre(6, 7, 8, 9));
  EXPECT_THAT(read(transpose(source_of(values, 4)), 1, 2), ElementsAre(1, 5, 9, 2, 6, 10));
  EXPECT_THAT(read(separate_pairs(source_of(values, 1), 6), 1, 8), ElementsAre(2, 4, 1, 3, 5, 6, 8, 10));
  EXPECT_THAT(read(separate_pairs(source_of(values, 1), 4), 2, 8), ElementsAre(1, 3, 4, 6, 5, 7, 8, 10));
  EXPECT_THAT(read(interleave_pairs(source_of(values, 1), 6), 4, 8), ElementsAre(2, 5, 6, 9, 7, 10, 8, 11));
}

TEST(MatrixSource, ConvertingRefusesWhatTheTypeCannotHold) {
  const auto convert_one = [](float value, ElementType type) {
    read(convert(source_of(std::vector(32, value), 32), type, "w"), 0, 1);
  };
  EXPECT_FAILS(convert_one(70000, kF16), "tensor w holds 70000, which F16");
  EXPECT_FAILS(convert_one(std::nanf(""), kQ4_0), "tensor w holds nan");
  EXPECT_NO_THROW(convert_one(70000, kBF16));
}

TEST(QuantMix, ChoosesByRoleWidthAndStoredType) {
  using enum Sensitivity;
  const QuantMix& mix = find_quant_mix("q4_K_m");
  EXPECT_EQ(mix.type_for(kOrdinary, kBF16, 512), kQ4_K);
  EXPECT_EQ(mix.type_for(kHigh, kBF16, 512), kQ6_K);
  EXPECT_EQ(mix.type_for(kOrdinary, kBF16, 576), kQ5_0);
  EXPECT_EQ(mix.type_for(kHead, kBF16, 576), kQ8_0);
  EXPECT_EQ(mix.type_for(kOrdinary, kBF16, 100), kBF16);
  EXPECT_EQ(mix.type_for(kAsStored, kF32, 512), kF32);
  EXPECT_EQ(mix.type_for(kOrdinary, kQ8_0, 512), kQ4_K);
  EXPECT_EQ(mix.type_for(kOrdinary, kQ4_0, 512), kQ4_0);
  EXPECT_FAILS(find_quant_mix("Q7_K"), "cannot quantise to Q7_K; the choices are: Q2_K");
}

}  // namespace
}  // namespace turing
