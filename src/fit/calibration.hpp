#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "fit/perplexity.hpp"
#include "formats/checkpoint.hpp"

namespace turing {

// Runs a model that generates over `chunks`, on the CPU, and gives a `Tensor::importance` for each tensor
// that it multiplies by. An error in a weight reaches the output times its input, so a column matters as
// much as its input's mean square. `on_chunk` hears how many chunks are done. `shared` is for a back end with
// an expert cache.
std::map<std::string, std::vector<float>> measure_importance(const Checkpoint& checkpoint,
                                                             const Tokenizer& tokenizer,
                                                             std::span<const Chunk> chunks,
                                                             std::unique_ptr<Backend> cpu,
                                                             FunctionRef<void(int)> on_chunk,
                                                             const std::optional<SharedBudget>& shared = {});

}  // namespace turing
