#pragma once

#include <memory>
#include <span>

#include "base/function_ref.hpp"
#include "fit/perplexity.hpp"
#include "formats/checkpoint.hpp"

namespace turing {

// Fails on a share that no model can take.
void check_mask(double share);

// An ordinary, smaller model that reads its weights from the first's files. Each feed-forward layer has lost
// the `share` of its hidden channels that add least on `chunks`, to the nearest whole tile. It has neither
// fitted data nor a multi-token head. `on_chunk` hears how many chunks are done.
Checkpoint mask_channels(const Checkpoint& checkpoint, std::span<const Chunk> chunks,
                         std::unique_ptr<Backend> cpu, double share, FunctionRef<void(int)> on_chunk);

}  // namespace turing
