#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.hpp"
#include "fit/perplexity.hpp"
#include "models/channel_thresholds.hpp"

namespace turing {

// Fits the data of models/channel_thresholds.hpp on the starts of some chunks, and signs it with `name`. The
// checkpoint's modes are exact.
Fitted fit_thresholds(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                      std::unique_ptr<Backend> cpu, std::string name,
                      FunctionRef<void(int done, int all)> on_progress);

// The share of the feed-forward bytes that decoding these chunks skips, in the checkpoint's modes.
double measure_skipped_share(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                             std::unique_ptr<Backend> cpu);

// For each input, the sum of its squared weights.
std::vector<float> column_squares(const MatrixSource& source);

}  // namespace turing
