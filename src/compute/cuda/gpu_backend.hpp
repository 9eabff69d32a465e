#pragma once

#include <memory>

#include "compute/backend.hpp"

namespace turing::cuda {

// The back end inside the module, unchecked. Programs use `make_cuda_backend`.
std::unique_ptr<Backend> make_gpu_backend();

}  // namespace turing::cuda
