#pragma once

#include "engine/drafting/drafter.hpp"
#include "models/block_weights.hpp"

namespace turing {

// Drafts from the model's last hidden state, with the network that `turing calibrate` fits. It borrows the
// model and its back end, which has not reserved yet. `head_width` is as in `SpeculationOptions`.
std::unique_ptr<Drafter> make_block_drafter(const BlockWeights& weights, const Model& model, Backend& backend,
                                            int head_width);

}  // namespace turing
