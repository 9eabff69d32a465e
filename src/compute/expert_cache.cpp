#include "compute/expert_cache.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace turing {
namespace {

// For each token. These were fitted to real routing, and are forgiving: docs/experts.md has the figures.
constexpr float kFastDecay = 0.7F, kSlowDecay = 0.98F;
constexpr float kFastWeight = 0.25F;
constexpr float kLeastChance = 1e-3F;
constexpr int kMostTokensInStep = 16;
// So that a long prompt does not erase what replies have been using.
constexpr int kPromptRowsForToken = 128;

}  // namespace

int ExpertCache::add_layer(int experts) {
  experts_.insert(experts_.end(), experts, {.layer = layers()});
  first_experts_.push_back(static_cast<int>(experts_.size()));
  return layers() - 1;
}

void ExpertCache::resize(int slots, FunctionRef<void(int from, int to)> move) {
  if (slots < capacity()) {
    std::vector<int> order(capacity());
    std::iota(order.begin(), order.end(), 0);
    const auto worse = order.begin() + slots;
    std::ranges::nth_element(order, worse, {},
                             [&](int slot) { return std::pair(expected_wait(slots_[slot]), slot); });
    std::for_each(worse, order.end(), [&](int slot) { forget(slot); });
    for (int from = slots, to = 0; from < capacity(); ++from) {
      if (slots_[from].expert == kNowhere) continue;
      while (slots_[to].expert != kNowhere) ++to;
      move(from, to);
      slots_[to] = slots_[from];
      experts_[slots_[to].expert].slot = to;
    }
  }
  slots_.resize(slots);
}

void ExpertCache::look_up(int layer, std::span<const int> counts, int rows, bool is_decoding) {
  running_layer_ = layer;
  const auto tokens =
      static_cast<float>(std::clamp(is_decoding ? rows : rows / kPromptRowsForToken, 1, kMostTokensInStep));
  const float fast = std::pow(kFastDecay, tokens), slow = std::pow(kSlowDecay, tokens);
  LookUps& tally = is_decoding ? decoding_ : prefilling_;
  for (Expert* expert = &experts_[first_experts_[layer]]; const int count : counts) {
    // Never 0, where decay would lead to subnormal numbers.
    const float share = static_cast<float>(count) / static_cast<float>(rows) + kLeastChance;
    expert->lately = std::lerp(share, expert->lately, fast);
    expert->usually = std::lerp(share, expert->usually, slow);
    expert->is_awaited = count > 0;
    const bool is_present = expert->slot != kNowhere;
    const bool is_guess = is_present && std::exchange(slots_[expert->slot].is_guess, false);
    if (count > 0) ++(is_guess ? tally.prefetched : is_present ? tally.hits : tally.misses);
    ++expert;
  }
}

int ExpertCache::admit(int layer, int expert, bool is_guess) {
  int chosen = kNowhere;
  float longest = -1;
  for (int slot = 0; slot < capacity() && !std::isinf(longest); ++slot) {
    if (slots_[slot].is_pinned) continue;
    if (const float wait = expected_wait(slots_[slot]); wait > longest) {
      longest = wait;
      chosen = slot;
    }
  }
  invariant(chosen != kNowhere, "a slot is unpinned");
  forget(chosen);
  slots_[chosen] = {.expert = first_experts_[layer] + expert, .is_guess = is_guess};
  experts_[slots_[chosen].expert].slot = chosen;
  return chosen;
}

void ExpertCache::forget(int slot) {
  if (slots_[slot].expert != kNowhere) experts_[slots_[slot].expert].slot = kNowhere;
  slots_[slot] = {};
}

void ExpertCache::unpin(int slot) {
  slots_[slot].is_pinned = false;
  if (slots_[slot].expert != kNowhere) experts_[slots_[slot].expert].is_awaited = false;
}

// In layers.
float ExpertCache::expected_wait(const Slot& slot) const {
  if (slot.expert == kNowhere) return std::numeric_limits<float>::infinity();
  const Expert& expert = experts_[slot.expert];
  if (expert.is_awaited && expert.layer == running_layer_) return 0;
  const int ahead = expert.layer - running_layer_;
  const float chance = kFastWeight * expert.lately + (1 - kFastWeight) * expert.usually;
  const float tokens_without = std::max(1 / std::max(chance, kLeastChance) - 1, 0.0F);
  return static_cast<float>(ahead > 0 ? ahead : ahead + layers()) +
         static_cast<float>(layers()) * tokens_without;
}

}  // namespace turing
