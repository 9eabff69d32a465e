#pragma once

#include "compute/backend.hpp"
#include "compute/pruning.hpp"

namespace turing {

// Made of the back end's own products, which it gives inputs with zeros in them.
std::unique_ptr<Pruning> make_reference_pruning(Backend& backend);

}  // namespace turing
