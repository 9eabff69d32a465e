#pragma once

#include "compute/backend.hpp"
#include "compute/recurrence.hpp"

namespace turing {

// `backend` norms and gates the result.
std::unique_ptr<Recurrence> make_reference_recurrence(Backend& backend);

}  // namespace turing
