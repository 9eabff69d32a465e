#pragma once

#include <memory>

#include "compute/backend.hpp"

namespace turing {

// Scalar, single-threaded and summed in double precision: what every kernel is tested against.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace turing
