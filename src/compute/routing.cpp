#include "compute/routing.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace turing {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

void score(std::span<float> values, Scoring scoring) {
  if (scoring == Scoring::kSoftmax) {
    const float peak = *std::ranges::max_element(values);
    float total = 0;
    for (float& value : values) total += value = std::exp(value - peak);
    for (float& value : values) value /= total;
  } else if (scoring == Scoring::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
  } else {
    for (float& value : values) value = std::sqrt(value > 20 ? value : std::log1p(std::exp(value)));
  }
}

// Writes the places of the `count` largest values, the best first. They differ even if values are NaN.
void find_best(std::span<const float> values, int count, int* best) {
  for (int index = 0; index < std::ssize(values); ++index) {
    int place = std::min(index, count);
    for (; place > 0 && values[index] > values[best[place - 1]]; --place) {
      if (place < count) best[place] = best[place - 1];
    }
    if (place < count) best[place] = index;
  }
}

void keep_best_groups(std::span<float> ranks, const Routing& routing) {
  const size_t size = ranks.size() / routing.groups;
  float worths[kMaxExperts];
  int order[kMaxExperts];
  for (int group = 0; group < routing.groups; ++group) {
    const std::span members = ranks.subspan(group * size, size);
    find_best(members, 2, order);
    worths[group] = members[order[0]] + members[order[1]];
  }
  find_best(std::span(worths, routing.groups), routing.groups, order);
  for (int place = routing.chosen_groups; place < routing.groups; ++place)
    std::ranges::fill(ranks.subspan(order[place] * size, size), kNever);
}

}  // namespace

void choose_experts(std::span<float> logits, const Routing& routing, Token token, Choice* choices) {
  score(logits, routing.scoring);
  int experts[kMaxChosen];
  if (routing.table != nullptr) {
    const float* row = routing.table + static_cast<size_t>(token) * routing.chosen;
    for (int i = 0; i < routing.chosen; ++i) experts[i] = static_cast<int>(row[i]);
  } else {
    float room[kMaxExperts];
    const std::span ranks(room, logits.size());
    for (size_t i = 0; i < ranks.size(); ++i)
      ranks[i] = logits[i] + (routing.choice_bias != nullptr ? routing.choice_bias[i] : 0);
    if (routing.chosen_groups < routing.groups) keep_best_groups(ranks, routing);
    find_best(ranks, routing.chosen, experts);
  }
  std::sort(experts, experts + routing.chosen);

  float total = 1e-20F;
  for (int i = 0; i < routing.chosen; ++i) total += logits[experts[i]];
  const float factor = routing.renormalises ? routing.scale / total : routing.scale;
  for (int i = 0; i < routing.chosen; ++i) choices[i] = {experts[i], logits[experts[i]] * factor};
}

}  // namespace turing
