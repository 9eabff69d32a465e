#pragma once

#include "formats/checkpoint.hpp"

// A model's own head for the token after the next. Whatever the format, its tensors are named as those of a
// model of one layer without a vocabulary, and model.enorm, model.hnorm and model.eh_proj come before that.
namespace turing {

// Gives a head's tensors the forms that its format's reader gives a model's.
using AdaptTensors = std::function<void(CheckpointContents&)>;

// Sets `read_head` if a head of a known form is stored after the model's last layer, or under "model.mtp.".
// It leaves the tensors where they are.
void find_multi_token_head(CheckpointContents& contents, AdaptTensors adapt);

}  // namespace turing
