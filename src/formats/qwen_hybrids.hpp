#pragma once

#include "formats/checkpoint.hpp"

namespace turing {

// Qwen3-Next and Qwen3.5 mingle the rows of several maps in one matrix. This parts them, so that a family
// sees self_attn.{q,gate}_proj and linear_attn.in_proj_{qkv,z,b,a}, and states the sizes that that takes.
// It changes nothing for other models.
void separate_qwen_hybrid_maps(CheckpointContents& contents);

}  // namespace turing
