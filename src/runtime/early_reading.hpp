#pragma once

#include <memory>

#include "base/read_ahead.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"

namespace turing {

// Starts reading a model's matrices from the disk, in the order in which they load.
std::unique_ptr<ReadAhead> read_weights_ahead(const Checkpoint& checkpoint, const ModelInfo& info);

}  // namespace turing
