#pragma once

#include <memory>

#include "base/read_ahead.hpp"
#include "formats/checkpoint.hpp"
#include "models/model.hpp"

namespace turing {

// Whether a GPU would read weights past the system's cache, so that reading ahead would fetch them twice.
bool gpu_may_read_directly();

// Starts reading a model's matrices from the disk, in the order in which they load.
std::unique_ptr<ReadAhead> read_weights_ahead(const Checkpoint& checkpoint, const ModelInfo& info);

}  // namespace turing
