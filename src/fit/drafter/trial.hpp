#pragma once

#include <span>

#include "fit/drafter/passage.hpp"
#include "models/block_network.hpp"

namespace turing::drafter {

// Goes through greedy replies as decoding would, if each pass checked the network's `drafts` likeliest nodes.
double tokens_per_pass(BlockNetwork& network, std::span<const Passage> passages, int drafts);

}  // namespace turing::drafter
