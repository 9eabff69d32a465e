#include "image/filter.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace turing::image {
namespace {

// Leaves a sum of bytes room to overshoot in 32 bits.
constexpr int kMaxShift = 22;

int nearest(double x) { return static_cast<int>(std::floor(x + 0.5)); }

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

int radius_of(Filter filter) { return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3; }

double weight_at(Filter filter, double x) {
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kLanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;  // Catmull-Rom
}

}  // namespace

AxisWeights::AxisWeights(Filter filter, int inputs, int outputs) {
  const double step = static_cast<double>(inputs) / outputs, widening = std::max(step, 1.0);
  const double reach = radius_of(filter) * widening, narrowing = 1 / widening;
  most_taps_ = 2 * static_cast<int>(std::ceil(reach)) + 1;

  std::vector<double> exact(static_cast<size_t>(outputs) * most_taps_);
  for (int output = 0; output < outputs; ++output) {
    const double centre = step * (output + 0.5);
    const int first = std::max(nearest(centre - reach), 0);
    const int count = std::min(nearest(centre + reach), inputs) - first;
    const auto weights = std::span(exact).subspan(static_cast<size_t>(output) * most_taps_, count);
    for (int tap = 0; tap < count; ++tap)
      weights[tap] = weight_at(filter, std::abs((first + tap - centre + 0.5) * narrowing));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights) weight /= total;
    runs_.push_back({first, count});
  }

  const double largest = std::ranges::max(exact);
  while (shift_ < kMaxShift && std::lround(std::ldexp(largest, shift_ + 1)) <= INT16_MAX) ++shift_;
  weights_.reserve(exact.size());
  for (const double weight : exact)
    weights_.push_back(static_cast<int16_t>(std::lround(weight * (1 << shift_))));
}

}  // namespace turing::image
