#pragma once

#include <cstdint>
#include <span>

#include "base/token.hpp"

namespace turing {

inline constexpr int kMaxExperts = 1024;  // in a layer
inline constexpr int kMaxChosen = 32;

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kRootSoftplus };

// How a router's logits become a row's experts. The best scores win, and of equals the lower expert.
struct Routing {
  int chosen;
  Scoring scoring = Scoring::kSoftmax;
  bool renormalises = true;            // the chosen scores, to a sum of 1
  float scale = 1;                     // of the weights, after that
  const float* choice_bias = nullptr;  // [experts] or null; added to the scores only for choosing
  // Experts lie in equal groups, each judged by its two best scores. Only the best groups are chosen from.
  int groups = 1;
  int chosen_groups = 1;
  const float* table = nullptr;  // [vocabulary, chosen] or null: each token's experts, whatever the scores
};

struct Choice {
  int32_t expert;
  float weight;
};

// One row's `routing.chosen` experts, in ascending order. Everything is in the host's memory, and `logits`
// holds anything afterwards.
void choose_experts(std::span<float> logits, const Routing& routing, Token token, Choice* choices);

}  // namespace turing
