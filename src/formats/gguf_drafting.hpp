#pragma once

#include "formats/checkpoint.hpp"

namespace turing::gguf_names {

// Drops the layers that predict further tokens, which are no part of the model, and returns how many are
// left.
int drop_drafting_layers(CheckpointContents& contents);

}  // namespace turing::gguf_names
