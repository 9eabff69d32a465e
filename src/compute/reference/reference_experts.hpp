#pragma once

#include "compute/backend.hpp"
#include "compute/experts.hpp"

namespace turing {

// A row at a time, through the simple operations of `backend`. Every expert is resident.
std::unique_ptr<Experts> make_reference_experts(Backend& backend);

}  // namespace turing
