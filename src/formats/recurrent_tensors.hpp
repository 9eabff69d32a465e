#pragma once

#include "formats/checkpoint.hpp"

// How families see the small tensors of recurrent layers.
namespace turing {

// Each depthwise convolution's [channels, taps], whose name ends in "conv1d.weight", becomes one vector.
void flatten_filters(CheckpointContents& contents);

// A_log, from the -exp(A_log) that GGUF stores. Reading it fails on a number above 0.
Tensor log_of_negated(const Tensor& rates);

}  // namespace turing
