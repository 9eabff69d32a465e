#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

// The arithmetic of a draw, for numbers and for vectors of them. The processor and the GPU both compile it,
// without fused multiplications, so they draw the same token from the same logits.
//
// A draw is Gumbel-max as a race: each token arrives after -log(1 - luck) / weight, and the first one wins.
// That time is at least luck / weight, which rules out nearly every token without a logarithm.
namespace turing::race {

// Logits lie in blocks whose peaks are known. A block's weights are summed in eight lanes of floats.
inline constexpr int kBlock = 128;
inline constexpr int kSumLanes = 8;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kMaxFloat = std::numeric_limits<float>::max();
// A weight below e^-27 cannot win a draw with 32 bits of luck, and adds nothing to a float's sum.
inline constexpr float kReach = 27;
// Keeps rounding from ruling out a token that would have won.
inline constexpr float kMargin = 1.001F;

// Inlined at any level of optimisation, because a function's clones disagree on how to pass a vector.
#define TURING_INLINE __attribute__((always_inline)) inline

// The weights, exp((logit - max) / temperature), of the logits at or above a floor; 0 for the rest.
struct Weigher {
  constexpr Weigher(float max, float least, float temperature)
      : max(max),
        floor(std::max(std::max(least, max - kReach * temperature), -kMaxFloat)),
        coldness(std::min(1 / temperature, +kMaxFloat)) {}

  // 2^n * e^r, with the Taylor series of e^r for |r| <= ln(2) / 2.
  template <class Words, class Floats>
  TURING_INLINE constexpr Floats of(const Floats& logits) const {
    const Floats x = (logits - max) * coldness;
    const Floats shifted = x * 1.442695041F + 0x1.8p23F;  // leaves n in the low bits
    const Floats r = x - (shifted - 0x1.8p23F) * 0.693147181F;
    const Floats series =
        1.0F +
        r * (1.0F + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
    const Words bits = __builtin_bit_cast(Words, series) + (__builtin_bit_cast(Words, shifted) << 23);
    return logits >= floor ? __builtin_bit_cast(Floats, bits) : Floats{};
  }

  float max;
  float floor;
  float coldness;
};

// 31 random bits for each token.
template <class Words>
TURING_INLINE constexpr Words lot(const Words& tokens, uint64_t key) {
  Words bits = (tokens + static_cast<uint32_t>(key)) * 0x9e3779b1U;
  bits = (bits ^ bits >> 16 ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return (bits ^ bits >> 16) >> 1;
}

// Uniform in (0, 1], and finest near 0, where draws are decided.
template <class Floats>
TURING_INLINE constexpr Floats luck(const Floats& lots) {
  return (lots + 0.5F) * 0x1p-31F;
}

// Turns a float's bits into an integer that sorts as the float does, and back.
constexpr int32_t reorder(int32_t bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

// A floor from `least` to `max` that only the `count` largest reach, and those that tie with the last of
// them. It bisects the floats by their order, so it ends within 32 calls of `count_from` whatever they are.
template <class Count>
constexpr float floor_of_top(int count, float least, float max, const Count& count_from) {
  int64_t enough = reorder(__builtin_bit_cast(int32_t, least));
  int64_t too_high = reorder(__builtin_bit_cast(int32_t, max)) + 1;
  while (enough + 1 < too_high) {
    const auto middle = static_cast<int32_t>((enough + too_high) / 2);
    const int found = count_from(__builtin_bit_cast(float, reorder(middle)));
    (found >= count ? enough : too_high) = middle;
    if (found == count) break;
  }
  return __builtin_bit_cast(float, reorder(static_cast<int32_t>(enough)));
}

}  // namespace turing::race
