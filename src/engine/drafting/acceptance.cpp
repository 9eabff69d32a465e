#include "engine/drafting/acceptance.hpp"

#include <algorithm>

namespace turing {
namespace {

constexpr float kTrialsOfPrior = 12;
constexpr float kRequestMemory = 0.98F, kWiderMemory = 0.998F;
constexpr float kLeastChance = 0.001F, kMostChance = 0.985F;

}  // namespace

float Acceptance::chance(float estimate) const {
  // Unlikely tokens of one tally keep their order.
  const float scale = std::min(estimate / kEdges[0], 1.0F);
  return std::clamp(estimate + scale * surplus(tally_of(estimate)), kLeastChance, kMostChance);
}

void Acceptance::observe(float estimate, bool was_right, bool was_likeliest) {
  const float hits = was_right ? 1 : 0;
  count(tally_of(estimate), hits - estimate);
  if (was_likeliest) count(kLikeliest, hits - kFirstTypical);
}

int Acceptance::tally_of(float estimate) {
  return static_cast<int>(std::ranges::upper_bound(kEdges, estimate) - kEdges.begin());
}

float Acceptance::surplus(int tally) const {
  const float prior = wider_ != nullptr ? wider_->surplus(tally) : 0;
  return (tallies_[tally].surplus + kTrialsOfPrior * prior) / (tallies_[tally].trials + kTrialsOfPrior);
}

void Acceptance::count(int tally, float surplus) {
  const float memory = wider_ != nullptr ? kRequestMemory : kWiderMemory;
  tallies_[tally] = {tallies_[tally].trials * memory + 1, tallies_[tally].surplus * memory + surplus};
  if (wider_ != nullptr) wider_->count(tally, surplus);
}

}  // namespace turing
