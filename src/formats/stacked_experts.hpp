#pragma once

#include "formats/checkpoint.hpp"

namespace turing {

// Families know each expert's tensors apart, as MODULE.experts.N.gate_proj.weight and so on. This makes such
// views of tensors that hold all of a layer's: MODULE.experts.{gate,up,gate_up,down}_proj.{weight,bias}.
void unstack_experts(CheckpointContents& contents);

}  // namespace turing
