#pragma once

#include "compute/cuda/page_memory.hpp"
#include "compute/latent.hpp"

namespace turing::cuda {

std::unique_ptr<Latent> make_gpu_latent(const Device& device, Borrower& borrower);

}  // namespace turing::cuda
