#pragma once

#include "compute/backend.hpp"
#include "compute/latent.hpp"

namespace turing {

// Its grouped products go through `backend`.
std::unique_ptr<Latent> make_reference_latent(Backend& backend);

}  // namespace turing
