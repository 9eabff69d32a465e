#pragma once

#include "formats/checkpoint.hpp"
#include "formats/quantization_config.hpp"

namespace turing {

// Replaces the tensors of each quantised linear module by one "MODULE.weight". Checks their types and shapes,
// and reads no weights.
void join_quantised_modules(const QuantizationConfig& config, CheckpointContents& contents);

}  // namespace turing
