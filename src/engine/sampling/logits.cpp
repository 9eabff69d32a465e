#include "engine/sampling/logits.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

// Clones are chosen before the thread sanitizer has started, which it does not survive.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define TURING_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define TURING_VECTORISED
#endif

namespace turing {
namespace {

constexpr int kLanes = 8;
constexpr int kBlock = 128;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kMaxFloat = std::numeric_limits<float>::max();
// A weight below e^-27 cannot win a draw with 32 bits of luck, and adds nothing to a float's sum.
constexpr float kReach = 27;

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Words = uint32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Integers = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

// Inlined at any level of optimisation, because the clones disagree on how to pass a vector.
#define TURING_INLINE __attribute__((always_inline)) inline

TURING_INLINE Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

TURING_INLINE Floats larger(const Floats& a, const Floats& b) { return a > b ? a : b; }

TURING_INLINE bool any(const Integers& mask) {
  uint64_t words[kLanes / 2];
  std::memcpy(words, &mask, sizeof words);
  return (words[0] | words[1] | words[2] | words[3]) != 0;
}

// For x in [-kReach, 0]: 2^n * e^r, with the Taylor series of e^r for |r| <= ln(2) / 2.
TURING_INLINE Floats exponential(const Floats& x) {
  const Floats shifted = x * 1.442695041F + 0x1.8p23F;  // leaves n in the low bits
  const Floats r = x - (shifted - 0x1.8p23F) * 0.693147181F;
  const Floats series =
      1.0F + r * (1.0F + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  return (Floats)((Words)series + ((Words)shifted << 23));
}

// The weights of the logits at or above a floor; 0 for the rest.
struct Weigher {
  Weigher(float max, float least, float temperature)
      : max(max),
        floor(std::max({least, max - kReach * temperature, -kMaxFloat})),
        coldness(std::min(1 / temperature, kMaxFloat)) {}

  TURING_INLINE Floats operator()(const float* logits) const {
    const Floats values = load(logits);
    return values >= floor ? exponential((values - max) * coldness) : Floats{};
  }

  float max;
  float floor;
  float coldness;
};

// Uniform in (0, 1], and finest near 0, where draws are decided.
TURING_INLINE Floats luck(const Words& tokens, uint64_t key) {
  Words bits = (tokens + static_cast<uint32_t>(key)) * 0x9e3779b1U;
  bits = (bits ^ bits >> 16 ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return (__builtin_convertvector((Integers)((bits ^ bits >> 16) >> 1), Floats) + 0.5F) * 0x1p-31F;
}

// Returns false when a value is NaN or +inf.
TURING_VECTORISED bool find_peaks(const float* values, std::span<float> peaks) {
  Integers sound = ~Integers{};
  for (float& peak : peaks) {
    Floats top = load(values);
#pragma GCC unroll 16
    for (int offset = 0; offset < kBlock; offset += kLanes) {
      sound &= load(values + offset) < kInfinity;
      top = larger(top, load(values + offset));
    }
    top = larger(top, __builtin_shufflevector(top, top, 4, 5, 6, 7, 0, 1, 2, 3));
    top = larger(top, __builtin_shufflevector(top, top, 2, 3, 0, 1, 6, 7, 4, 5));
    peak = std::max<float>(top[0], top[1]);
    values += kBlock;
  }
  return !any(~sound);
}

// Counts the values at or above `floor`, but only until there are more than `most`.
TURING_VECTORISED int count_from(const float* values, std::span<const float> peaks, float floor, int most) {
  int count = 0;
  for (size_t block = 0; block < peaks.size() && count <= most; ++block) {
    if (peaks[block] < floor) continue;
    Integers counts{};
#pragma GCC unroll 16
    for (int offset = 0; offset < kBlock; offset += kLanes)
      counts -= load(values + block * kBlock + offset) >= floor;
    for (int lane = 0; lane < kLanes; ++lane) count += counts[lane];
  }
  return count;
}

TURING_VECTORISED double sum_weights(const float* values, std::span<const float> peaks, Weigher weigh) {
  double total = 0;
  for (size_t block = 0; block < peaks.size(); ++block) {
    if (peaks[block] < weigh.floor) continue;
    Floats sums{};
    for (int offset = 0; offset < kBlock; offset += kLanes) sums += weigh(values + block * kBlock + offset);
    for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
  }
  return total;
}

// Gumbel-max, as a race: each token arrives after -log(1 - luck) / weight, and the first one wins. That
// time is at least luck / weight, which rules out nearly every token without a logarithm.
TURING_VECTORISED Token race(const float* values, std::span<const float> peaks, Weigher weigh, uint64_t key) {
  Token winner = -1;
  float best_time = kMaxFloat;
  for (uint32_t block = 0; block < peaks.size(); ++block) {
    if (peaks[block] < weigh.floor) continue;
    for (uint32_t first = block * kBlock; first < (block + 1) * kBlock; first += kLanes) {
      const Floats weights = weigh(values + first);
      const Floats lucks = luck(first + Words{0, 1, 2, 3, 4, 5, 6, 7}, key);
      const Integers hopeful = lucks < weights * best_time;
      if (!any(hopeful)) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        if (hopeful[lane] == 0) continue;
        const auto time =
            static_cast<float>(-std::log1p(0x1p-53 * lucks[lane] - lucks[lane]) / weights[lane]);
        if (time < best_time) best_time = time, winner = static_cast<Token>(first + lane);
      }
    }
  }
  return winner;
}

// Turns a float's bits into an integer that sorts as the float does, and back.
int32_t reorder(int32_t bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }

}  // namespace

void Logits::assign(std::span<const float> row) {
  size_ = static_cast<int>(row.size());
  peaks_.resize(divide_up(size_, kBlock));
  values_.resize(peaks_.size() * kBlock);
  std::fill(std::copy(row.begin(), row.end(), values_.begin()), values_.end(), -kInfinity);
  survey("the model's logits");
}

void Logits::edit(FunctionRef<void(std::span<float>)> change) {
  change(std::span(values_).first(size_));
  survey("after logit_bias and penalties, the logits");
}

void Logits::survey(const char* subject) {
  if (!find_peaks(values_.data(), peaks_)) fail("{} hold NaN or infinity", subject);
  max_ = *std::max_element(peaks_.begin(), peaks_.end());
  if (max_ == -kInfinity) fail("{} rule out every token", subject);
}

Token Logits::likeliest() const {
  const auto block = std::find(peaks_.begin(), peaks_.end(), max_) - peaks_.begin();
  return static_cast<Token>(std::find(values_.begin() + block * kBlock, values_.end(), max_) -
                            values_.begin());
}

std::vector<Token> Logits::likeliest(int count) const {
  count = std::min(count, size_);
  if (count == 0) return {};
  const float floor = floor_of_top(count);
  std::vector<Token> tokens;
  for (Token first = 0; first < size_; first += kBlock) {
    if (peaks_[first / kBlock] < floor) continue;
    for (Token token = first; token < std::min(first + kBlock, size_); ++token) {
      if (values_[token] >= floor) tokens.push_back(token);
    }
  }
  std::partial_sort(tokens.begin(), tokens.begin() + count, tokens.end(), [&](Token a, Token b) {
    return values_[a] != values_[b] ? values_[a] > values_[b] : a < b;
  });
  tokens.resize(count);
  return tokens;
}

// Bisects the floats by their order, so it ends within 32 passes whatever the logits are.
float Logits::floor_of_top(int count) const {
  const auto as_float = [](int32_t order) { return std::bit_cast<float>(reorder(order)); };
  int32_t enough = reorder(std::bit_cast<int32_t>(-kInfinity));
  int32_t too_high = reorder(std::bit_cast<int32_t>(max_)) + 1;
  while (enough + 1 < too_high) {
    const int32_t middle = std::midpoint(enough, too_high);
    const int found = count_from(values_.data(), peaks_, as_float(middle), count);
    if (found == count) return as_float(middle);
    (found > count ? enough : too_high) = middle;
  }
  return as_float(enough);
}

double Logits::mass(float floor, float temperature) const {
  return sum_weights(values_.data(), peaks_, Weigher(max_, floor, temperature));
}

Token Logits::draw(float floor, float temperature, uint64_t key) const {
  return race(values_.data(), peaks_, Weigher(max_, floor, temperature), key);
}

}  // namespace turing
