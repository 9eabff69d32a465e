#include "compute/page_codes.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

namespace turing::codes {
namespace {

// A number for each token of a page. Loops over these become vector code, and no sum runs across them.
template <class Number>
using Tokens = std::array<Number, kPageTokens>;

Tokens<float> component_of(std::span<const float> vectors, int component) {
  const size_t width = vectors.size() / kPageTokens;
  Tokens<float> column;
  for (int token = 0; token < kPageTokens; ++token) column[token] = vectors[token * width + component];
  return column;
}

// Calls `visit(component, bits)` for those that have any.
template <class Visit>
void for_each_coded(std::span<const uint8_t> bits, const Visit& visit) {
  for (int component = 0; component < std::ssize(bits) * kBandWidth; ++component) {
    if (const int own = bits[component / kBandWidth]; own > 0) visit(component, own);
  }
}

struct Rounding {
  Tokens<float> inverse_steps{};
  Tokens<float> scales{};
};

// A least-squares scale would shrink every vector, and so flatten the sharpest scores most. This one keeps a
// vector's product with itself.
Rounding choose_rounding(std::span<const float> vectors, std::span<const uint8_t> bits) {
  Tokens<float> unclipped{}, squares{};
  for_each_coded(bits, [&](int component, int own) {
    const Tokens<float> x = component_of(vectors, component);
    for (int t = 0; t < kPageTokens; ++t) {
      unclipped[t] = std::max(unclipped[t], std::abs(x[t]) * (1 / (middle(own) + 0.5F)));
      squares[t] += x[t] * x[t];
    }
  });
  Tokens<float> inverses[kStepTrials], overlaps[kStepTrials]{}, lengths[kStepTrials]{};
  for (int trial = 0; trial < kStepTrials; ++trial) {
    for (int t = 0; t < kPageTokens; ++t)
      inverses[trial][t] = 1 / (unclipped[t] * step_share(trial) + FLT_MIN);
  }
  for_each_coded(bits, [&](int component, int own) {
    const Tokens<float> x = component_of(vectors, component);
    for (int trial = 0; trial < kStepTrials; ++trial) {
      for (int t = 0; t < kPageTokens; ++t) {
        const float level = static_cast<float>(nearest_code(x[t] * inverses[trial][t], own)) - middle(own);
        overlaps[trial][t] += level * x[t];
        lengths[trial][t] += level * level;
      }
    }
  });
  Rounding rounding;
  for (int t = 0; t < kPageTokens; ++t) {
    const auto kept = [&](int trial) { return overlaps[trial][t] * overlaps[trial][t] / lengths[trial][t]; };
    int best = 0;
    for (int trial = 1; trial < kStepTrials; ++trial) best = kept(trial) > kept(best) ? trial : best;
    rounding.inverse_steps[t] = inverses[best][t];
    rounding.scales[t] = squares[t] == 0 ? 0 : squares[t] / overlaps[best][t] / kUnit;
  }
  return rounding;
}

Tokens<float> distances_to(std::span<const float> keys, const float* point) {
  Tokens<float> distances{};
  const size_t width = keys.size() / kPageTokens;
  for (size_t i = 0; i < width; ++i) {
    for (int t = 0; t < kPageTokens; ++t) {
      const float gap = keys[t * width + i] - point[i];
      distances[t] += gap * gap;
    }
  }
  return distances;
}

}  // namespace

void encode(std::byte* part, std::span<const float> vectors, std::span<const uint8_t> bits, bool is_value) {
  const Rounding rounding = choose_rounding(vectors, bits);
  std::ranges::transform(rounding.scales, reinterpret_cast<Half*>(part),
                         [](float scale) { return to_half(std::min(scale, kMaxHalf)); });
  part += kLineBytes;
  for (int band = 0; band < std::ssize(bits); ++band) {
    const int own = bits[band];
    uint64_t runs[kLineBytes]{};
    for (int component = 0; component < kBandWidth; ++component) {
      const Tokens<float> x = component_of(vectors, band * kBandWidth + component);
      for (int t = 0; t < kPageTokens; ++t) {
        const auto [line, byte] = place_of(is_value, t, component);
        runs[byte] |= static_cast<uint64_t>(nearest_code(x[t] * rounding.inverse_steps[t], own))
                      << line * own;
      }
    }
    for (int line = 0; line < own; ++line) {
      for (const uint64_t run : runs) *part++ = static_cast<std::byte>(run >> 8 * line);
    }
  }
}

void decode(std::span<float> vectors, const std::byte* part, std::span<const uint8_t> bits, bool is_value) {
  const auto* scales = reinterpret_cast<const Half*>(part);
  part += kLineBytes;
  for (int band = 0; band < std::ssize(bits); ++band) {
    const int own = bits[band];
    uint64_t runs[kLineBytes]{};
    for (int line = 0; line < own; ++line) {
      for (uint64_t& run : runs) run |= std::to_integer<uint64_t>(*part++) << 8 * line;
    }
    for (int t = 0; t < kPageTokens; ++t) {
      for (int component = 0; component < kBandWidth; ++component) {
        const auto [line, byte] = place_of(is_value, t, component);
        const auto code = static_cast<float>(runs[byte] >> line * own & ((1U << own) - 1));
        vectors[(t * bits.size() + band) * kBandWidth + component] =
            to_float(scales[t]) * kUnit * (code - middle(own));
      }
    }
  }
}

// The keys that draw attention lie far from their neighbours, so the mean of a run of tokens would hide them.
// Each cluster is seeded instead by the key furthest from the earlier seeds, and the first by the one
// furthest from the page's first key.
void summarise(Half* summary, std::span<const float> keys) {
  const size_t width = keys.size() / kPageTokens;
  Tokens<float> nearest = distances_to(keys, keys.data());
  Tokens<int> clusters{};
  int seeds[kSummaryKeys];
  for (int cluster = 0; cluster < kSummaryKeys; ++cluster) {
    seeds[cluster] = static_cast<int>(std::ranges::max_element(nearest) - nearest.begin());
    const Tokens<float> distances = distances_to(keys, &keys[seeds[cluster] * width]);
    for (int t = 0; t < kPageTokens; ++t) {
      if (cluster > 0 && distances[t] >= nearest[t]) continue;
      nearest[t] = distances[t];
      clusters[t] = cluster;
    }
  }
  int sizes[kSummaryKeys]{};
  for (const int cluster : clusters) ++sizes[cluster];
  for (size_t i = 0; i < width; ++i) {
    float sums[kSummaryKeys]{};
    for (int t = 0; t < kPageTokens; ++t) sums[clusters[t]] += keys[t * width + i];
    for (int cluster = 0; cluster < kSummaryKeys; ++cluster) {
      *summary++ = to_half(sizes[cluster] > 0 ? sums[cluster] / static_cast<float>(sizes[cluster])
                                              : keys[seeds[cluster] * width + i]);
    }
  }
}

}  // namespace turing::codes
