#pragma once

#include <memory>

#include "fit/perplexity.hpp"
#include "models/transfer_map.hpp"

namespace turing::transfer {

// How many of the source's layers a map may read. Of the last, the source makes only keys and values.
int readable_layers(const ModelInfo& source, const ModelInfo& target);

// A fit holds both models' keys and values of all its text. Fails unless memory has room for that.
void check_room(const ModelInfo& source, const ModelInfo& target, int fitted, int held_out);

// In closed form, on `fitted`. `held_out` chooses each group's source layers and its ridge. The models have
// plain caches, and are loaded one after the other, on the CPU. The source's name is left empty.
TransferMap fit_map(const Checkpoint& source, const Checkpoint& target, std::span<const Chunk> fitted,
                    std::span<const Chunk> held_out,
                    FunctionRef<std::unique_ptr<Backend>(const ModelInfo&)> make_cpu, int threads,
                    FunctionRef<void(double)> on_progress);

}  // namespace turing::transfer
