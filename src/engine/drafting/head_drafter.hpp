#pragma once

#include "engine/drafting/chain_drafter.hpp"

namespace turing {

class Head;

// For a multi-token head or an EAGLE-3 head, as `kind` says. `vocabulary` is the model's.
std::unique_ptr<ChainDrafter> make_head_drafter(std::unique_ptr<Head> head, DrafterKind kind,
                                                Backend& backend, int vocabulary);

}  // namespace turing
