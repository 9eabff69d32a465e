#pragma once

#include "models/transformer.hpp"

namespace turing {

// Fails on a share that no model can take.
void check_sparsity(double share);

// Has a bound model follow `Modes::sparsity`: its feed-forward blocks get their columns and cutoffs, in
// `store`, and `info` counts them. Without a back end it only checks and counts.
void apply_sparsity(const Checkpoint& checkpoint, Backend* backend, const HostShare& host_share,
                    Transformer& transformer, WeightStore& store, ModelInfo& info);

}  // namespace turing
