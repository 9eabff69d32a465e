#pragma once

#include "compute/backend.hpp"

namespace turing::cuda {

// Runs a tiny layer of every element type, as a prompt and as decoding, and fails unless the results
// are the reference's. The back end must be new, and is of no further use.
void self_check(Backend& backend);

}  // namespace turing::cuda
