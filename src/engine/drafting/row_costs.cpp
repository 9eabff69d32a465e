#include "engine/drafting/row_costs.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace turing {
namespace {

constexpr float kFirstRowCost = 0.1F;
constexpr float kFirstVariance = 0.06F * 0.06F, kLeastVariance = 0.012F * 0.012F;
constexpr float kStepVariance = 0.08F * 0.08F;
// A step that was interrupted, or that built a graph, says little about its rows.
constexpr float kMostSurprise = 0.3F;
constexpr float kLeastIncrement = 0.004F;

}  // namespace

RowCosts::RowCosts() {
  for (int before = 1; before < kMostDraftedRows; ++before)
    increments_[before] = {std::log1p(kFirstRowCost / (1 + kFirstRowCost * (before - 1))), kFirstVariance};
}

float RowCosts::cost(int rows) const {
  float logarithm = 0;
  for (const Increment& increment : std::span(increments_).first(rows)) logarithm += increment.mean;
  return std::exp(logarithm);
}

void RowCosts::observe(int rows, std::vector<RequestId> requests, double seconds) {
  if (!(seconds > 0)) return interrupt();
  if (requests == requests_) {
    const auto between = std::span(increments_).subspan(std::min(rows, rows_), std::abs(rows - rows_));
    auto surprise =
        static_cast<float>(std::log(rows > rows_ ? seconds / last_seconds_ : last_seconds_ / seconds));
    float variance = kStepVariance;
    for (const Increment& increment : between) surprise -= increment.mean, variance += increment.variance;
    surprise = std::clamp(surprise, -kMostSurprise, kMostSurprise);
    for (Increment& increment : between) {
      const float gain = increment.variance / variance;
      increment = {std::max(increment.mean + gain * surprise, kLeastIncrement),
                   std::max((1 - gain) * increment.variance, kLeastVariance)};
    }
  }
  const double one_row = seconds / cost(rows);
  seconds_ = seconds_ == 0 ? one_row : seconds_ + (std::min(one_row, 2 * seconds_) - seconds_) / 8;
  requests_ = std::move(requests);
  rows_ = rows;
  last_seconds_ = seconds;
}

}  // namespace turing
