#include "compute/sampling/logits.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "compute/sampling/race.hpp"
#include "compute/vectorised.hpp"

namespace turing {
namespace {

using namespace race;

constexpr int kLanes = kSumLanes;

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Words = uint32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Integers = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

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
    for (int offset = 0; offset < kBlock; offset += kLanes)
      sums += weigh.of<Words>(load(values + block * kBlock + offset));
    for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
  }
  return total;
}

TURING_VECTORISED Logits::Spread find_spread(const float* values, std::span<const float> peaks,
                                             Weigher weigh) {
  Floats masses{}, moments{};
  for (size_t block = 0; block < peaks.size(); ++block) {
    if (peaks[block] < weigh.floor) continue;
    for (int offset = 0; offset < kBlock; offset += kLanes) {
      const Floats logits = load(values + block * kBlock + offset), weights = weigh.of<Words>(logits);
      masses += weights;
      moments += weights > 0 ? weights * (weigh.max - logits) : Floats{};
    }
  }
  float mass = 0, moment = 0;
  for (int lane = 0; lane < kLanes; ++lane) mass += masses[lane], moment += moments[lane];
  return {mass, std::log(mass) + moment / mass};
}

TURING_VECTORISED Token run_race(const float* values, std::span<const float> peaks, Weigher weigh,
                                 uint64_t key) {
  Token winner = -1;
  float best_time = kMaxFloat;
  for (uint32_t block = 0; block < peaks.size(); ++block) {
    if (peaks[block] < weigh.floor) continue;
    for (uint32_t first = block * kBlock; first < (block + 1) * kBlock; first += kLanes) {
      const Floats weights = weigh.of<Words>(load(values + first));
      const Words lots = lot(first + Words{0, 1, 2, 3, 4, 5, 6, 7}, key);
      const Floats lucks = luck(__builtin_convertvector((Integers)lots, Floats));
      const Integers hopeful = lucks < weights * (best_time * kMargin);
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

void forbid(const Draw& draw, std::span<float> logits) {
  std::vector<float> end_logits;
  for (const Token token : draw.end_tokens) end_logits.push_back(draw.may_end ? logits[token] : -kInfinity);
  for (size_t first = 0; draw.allowed && first < logits.size(); first += 64) {
    const std::span<float> block = logits.subspan(first, std::min<size_t>(64, logits.size() - first));
    const uint64_t allowed = first / 64 < draw.allowed->size() ? (*draw.allowed)[first / 64] : 0;
    if (allowed == 0) {
      std::ranges::fill(block, -kInfinity);
      continue;
    }
    for (uint64_t rest = ~allowed; rest != 0 && std::countr_zero(rest) < std::ssize(block); rest &= rest - 1)
      block[std::countr_zero(rest)] = -kInfinity;
  }
  for (size_t index = 0; index < end_logits.size(); ++index)
    logits[draw.end_tokens[index]] = end_logits[index];
}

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

float Logits::floor_of_top(int count) const {
  return race::floor_of_top(count, -kInfinity, max_,
                            [&](float floor) { return count_from(values_.data(), peaks_, floor, count); });
}

double Logits::mass(float floor, float temperature) const {
  return sum_weights(values_.data(), peaks_, Weigher(max_, floor, temperature));
}

Logits::Spread Logits::spread() const {
  return find_spread(values_.data(), peaks_, Weigher(max_, -kInfinity, 1));
}

Token Logits::draw(float floor, float temperature, uint64_t key) const {
  return run_race(values_.data(), peaks_, Weigher(max_, floor, temperature), key);
}

Token choose(Logits& logits, const Draw& draw) {
  if (draw.allowed || !draw.may_end || !draw.adjustments.empty()) {
    logits.edit([&](std::span<float> row) {
      forbid(draw, row);
      for (const Adjustment& change : draw.adjustments)
        row[change.token] = change.applied_to(row[change.token]);
    });
  }
  const auto [temperature, top_k, top_p, log_min_p] = draw.filters;
  if (temperature == 0) return logits.likeliest();

  // Every filter keeps the logits above some floor. Top-p's floor is never looked for: a token that is drawn
  // from below it raises the floor past itself, and the draw is repeated with the same luck.
  float floor = top_k > 0 ? logits.floor_of_top(top_k) : -kInfinity;
  const double nucleus = top_p < 1 ? top_p * logits.mass(floor, temperature) : 0;
  floor = std::max(floor, logits.max() + temperature * log_min_p);
  while (true) {
    const Token token = logits.draw(floor, temperature, draw.key);
    if (top_p == 1 || logits[token] == logits.max()) return token;
    floor = std::nextafter(logits[token], kInfinity);
    if (logits.mass(floor, temperature) < nucleus) return token;
  }
}

}  // namespace turing
