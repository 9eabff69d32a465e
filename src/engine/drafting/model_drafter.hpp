#pragma once

#include "engine/drafting/chain_drafter.hpp"
#include "models/model.hpp"

namespace turing {

// The most tokens that a small model reads in one proposal, so that a long prompt stalls no step for long.
inline constexpr int kCatchUpRows = 128;

// `small` is on `backend`, has no recurrent state, and shares its tokens with a model of `vocabulary`.
std::unique_ptr<ChainDrafter> make_model_drafter(std::unique_ptr<Model> small, Backend& backend,
                                                 int vocabulary);

}  // namespace turing
