#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "engine/engine.hpp"

namespace turing {

using Chunk = std::vector<Token>;

// Cuts `text` into at most `max_chunks` consecutive chunks of up to `context` tokens, each of which opens
// with `opening` (the model's BOS, where it has one).
std::vector<Chunk> cut_chunks(std::span<const Token> text, std::span<const Token> opening, int context,
                              int max_chunks);

// At most `count` of them.
std::vector<Chunk> spread_evenly(std::vector<Chunk> all, int count);

inline Token likeliest(const Scored& scored) { return scored.score.likeliest.front().token; }

// Means over every token of every chunk but its first.
struct Evaluation {
  struct Comparison {
    double baseline_perplexity;
    double kl_divergence;   // KL(baseline || model), in nats
    double top1_agreement;  // the share of positions where both find the same token likeliest
  };

  int64_t tokens;
  double perplexity;
  std::optional<Comparison> comparison;
};

// Both engines are idle and have the same limits; `baseline` may be null. They advance together, so only
// one step's logits are ever in memory. `on_chunk` hears how many chunks are done.
Evaluation evaluate(Engine& engine, Engine* baseline, std::span<const Chunk> chunks,
                    FunctionRef<void(int)> on_chunk);

}  // namespace turing
