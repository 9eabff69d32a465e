#pragma once

#include "compute/cuda/page_memory.hpp"
#include "compute/latent.hpp"

namespace turing::cuda {

// `workspace` is allocated before any step, and holds anything between operations.
std::unique_ptr<Latent> make_gpu_latent(const Device& device, Borrower& borrower,
                                        const DeviceMemory& workspace);

}  // namespace turing::cuda
