#include "compute/page_codes.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

namespace turing::codes {
namespace {

using Floats = std::vector<float>;

Floats normal_page(int width, float deviation) {
  std::mt19937 random(width);
  std::normal_distribution<float> normal(0, deviation);
  Floats vectors(kPageTokens * width);
  for (float& value : vectors) value = normal(random);
  return vectors;
}

Floats through_codes(const Floats& vectors, const std::vector<uint8_t>& bits, bool is_value) {
  std::vector<std::byte> part(part_bytes(bits));
  Floats decoded(vectors.size());
  encode(part.data(), vectors, bits, is_value);
  decode(decoded, part.data(), bits, is_value);
  return decoded;
}

// No code has less than 4^-bits of a normal variable's variance as its error. The best even steps are found
// here by integration; a scale that keeps lengths turns their error e into e / (1 - e).
double predicted_error(int bits) {
  double least = 1;
  for (int trial = 20; trial < 100; ++trial) {
    const double reach = trial / 20.0, step = reach / (1 << (bits - 1));
    double error = 0;
    for (int i = 0; i < 8000; ++i) {
      const double x = (i + 0.5) / 1000,
                   level = std::min((std::floor(x / step) + 0.5) * step, reach - step / 2);
      error += (x - level) * (x - level) * std::exp(-x * x / 2) * std::sqrt(2 / M_PI) / 1000;
    }
    least = std::min(least, error);
  }
  return least / (1 - least);
}

TEST(PageCodes, HaveTheErrorThatTheirBitsPredict) {
  for (const uint8_t bits : std::span(kBits).subspan(1)) {
    const double predicted = predicted_error(bits);
    for (const float deviation : {1e-3F, 1.0F, 1e2F}) {
      const Floats vectors = normal_page(128, deviation),
                   decoded = through_codes(vectors, std::vector(8, bits), deviation == 1);
      double errors = 0, squares = 0;
      for (size_t i = 0; i < vectors.size(); ++i) {
        errors += std::pow(decoded[i] - vectors[i], 2);
        squares += std::pow(vectors[i], 2);
      }
      // A step of each token's own does better than one for all.
      EXPECT_LT(errors / squares, 1.05 * predicted) << int{bits};
      EXPECT_GT(errors / squares, std::pow(4, -bits)) << int{bits};
    }
  }
}

TEST(PageCodes, KeepAVectorsProductWithItselfAndDropBandsWithoutBits) {
  const Floats vectors = normal_page(3 * kBandWidth, 1), decoded = through_codes(vectors, {3, 0, 2}, false);
  for (int token = 0; token < kPageTokens; ++token) {
    double products = 0, squares = 0;
    for (int i = token * 3 * kBandWidth; i < (token + 1) * 3 * kBandWidth; ++i) {
      const bool is_dropped = i / kBandWidth % 3 == 1;
      EXPECT_EQ(decoded[i] == 0, is_dropped);
      products += decoded[i] * vectors[i];
      squares += is_dropped ? 0 : vectors[i] * vectors[i];
    }
    EXPECT_NEAR(products / squares, 1, 1e-3);
  }
}

TEST(PageCodes, KeepZeros) {
  const Floats zeros(kPageTokens * kBandWidth);
  EXPECT_EQ(through_codes(zeros, {4}, true), zeros);
}

TEST(PageSummaries, KeepAKeyThatLiesFarFromTheRest) {
  constexpr int kWidth = 16, kToken = 13;
  Floats keys = normal_page(kWidth, 1);
  keys[kToken * kWidth] = 40;
  Half summary[kWidth * kSummaryKeys];
  summarise(summary, keys);
  for (int i = 0; i < kWidth; ++i)
    EXPECT_EQ(to_float(summary[i * kSummaryKeys]), to_float(to_half(keys[kToken * kWidth + i])));
}

}  // namespace
}  // namespace turing::codes
