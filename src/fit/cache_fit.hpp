#pragma once

#include <memory>
#include <span>

#include "fit/perplexity.hpp"
#include "models/cache_basis.hpp"

namespace turing {

// How many times smaller than F16 a setting may be. No band that is kept has fewer than 2 bits.
inline constexpr double kLeastShrinking = 2, kMostShrinking = 7;

// Signed, with the settings latent, latent-5x and latent-half-rank. The checkpoint's modes are exact, and it
// has no `cache_obstacle`. `on_chunk` hears how many are done.
Fitted fit_cache_basis(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                       std::unique_ptr<Backend> cpu, int threads, std::string model_name,
                       FunctionRef<void(int)> on_chunk);

// Gives bits to the bands where they save most harm, over all layers and heads.
void set_cache_setting(Fitted& fitted, const std::string& name, double times_smaller);

}  // namespace turing
