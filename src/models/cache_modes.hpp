#pragma once

#include <array>

#include "models/blocks/attention.hpp"
#include "models/transformer.hpp"

namespace turing {

// The values of `Modes::kv` that are lossy. All but the first are fitted.
inline constexpr std::array kCodedCaches{"q8", "latent", "latent-5x", "latent-half-rank"};
inline constexpr int kLeastAttentionBudget = 128;

// Fails on one that no model can take.
void check_attention_budget(int budget);

// By layer. Null for one that slides, or whose attention is of another kind.
std::vector<Attention*> compactable_layers(const Transformer& transformer);

// As `cache_obstacle`.
std::string compaction_obstacle(const Transformer& transformer, const ModelInfo& info);

// Gives the layers the coded caches and the attention budget of the checkpoint's modes, or fails. Returns the
// bytes of their bases.
int64_t compact_caches(Transformer& transformer, const Checkpoint& checkpoint, Weights& weights,
                       ModelInfo& info);

}  // namespace turing
