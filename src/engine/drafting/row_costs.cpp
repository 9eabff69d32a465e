#include "engine/drafting/row_costs.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace turing {
namespace {

constexpr float kFirstVariance = 0.06F * 0.06F, kLeastVariance = 0.012F * 0.012F;
constexpr float kStepVariance = 0.08F * 0.08F;
constexpr float kMostSurprise = 0.3F;  // a step that was interrupted says little about its rows
constexpr float kLeastIncrement = 0.004F;
// Rows that were found too dear are not tried, so their price is forgotten over about this many steps.
constexpr float kStepsRemembered = 1000;

}  // namespace

RowCosts::RowCosts(float first_guess, int warming_steps)
    : first_guess_(first_guess), warming_steps_(warming_steps) {
  for (int before = 1; before < kMostDraftedRows; ++before) increments_[before] = prior(before);
}

RowCosts::Increment RowCosts::prior(int before) const {
  return {std::log1p(first_guess_ / (1 + first_guess_ * static_cast<float>(before - 1))), kFirstVariance};
}

float RowCosts::cost(int rows) const {
  float logarithm = 0;
  for (const Increment& increment : std::span(increments_).first(rows)) logarithm += increment.mean;
  return std::exp(logarithm);
}

void RowCosts::observe(int rows, std::vector<RequestId> requests, double seconds) {
  int& sightings = sightings_[{rows, requests.size()}];
  sightings = std::min(sightings, warming_steps_) + 1;
  if (sightings <= warming_steps_ || !(seconds > 0)) return;

  requests.erase(std::unique(requests.begin(), requests.end()), requests.end());
  if (requests == requests_) compare(rows, seconds);
  for (int before = rows; before < kMostDraftedRows; ++before) {
    auto& [mean, variance] = increments_[before];
    mean -= std::max(mean - prior(before).mean, 0.0F) / kStepsRemembered;
    variance += (kFirstVariance - variance) / kStepsRemembered;
  }
  const double one_row = seconds / cost(rows);
  seconds_ = seconds_ == 0 ? one_row : seconds_ + (std::min(one_row, 2 * seconds_) - seconds_) / 8;
  requests_ = std::move(requests);
  rows_ = rows;
  last_seconds_ = seconds;
}

void RowCosts::compare(int rows, double seconds) {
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

}  // namespace turing
