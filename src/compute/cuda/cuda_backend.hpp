#pragma once

#include <memory>

#include "compute/backend.hpp"

namespace turing {

// The first visible NVIDIA GPU, through the module libturing_cuda.so beside the executable. Fails, naming
// the cause, without the module, a driver or a device, or when the GPU disagrees with the reference.
// The CPU helps with cached experts and its own matrices on `threads`, or on all its cores when that is 0.
std::unique_ptr<Backend> make_cuda_backend(int threads = 0);

}  // namespace turing
