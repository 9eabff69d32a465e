#pragma once

#include <string>
#include <vector>

#include "compute/pruning.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"

// The gated feed-forward branches of a model, as pruning sees them.
namespace turing {

// It borrows a `ModelInfo`. The gate and up may be the halves of one tensor.
struct FeedForward {
  const MatrixUse& gate;
  const MatrixUse& up;
  const MatrixUse& down;
};

// Why no channel of this model can be skipped or masked; usually empty.
std::string pruning_obstacle(const ModelInfo& info);
std::string pruning_obstacle(const Checkpoint& checkpoint);

// By layer. Fails on an obstacle.
std::vector<FeedForward> feed_forwards_of(const ModelInfo& info);

// With the numbers that the model runs on.
PrunedSources sources_of(const FeedForward& branch, const Checkpoint& checkpoint);

}  // namespace turing
