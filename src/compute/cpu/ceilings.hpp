#pragma once

#include "compute/backend.hpp"
#include "compute/cpu/workers.hpp"

namespace turing::cpu {

// The median of several short runs on all the workers; takes about a second.
Ceilings measure_ceilings(Workers& workers);

}  // namespace turing::cpu
