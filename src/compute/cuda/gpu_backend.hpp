#pragma once

#include <array>
#include <functional>
#include <memory>

#include "compute/backend.hpp"

namespace turing::cuda {

using ExpertTypes = std::array<ElementType, 3>;  // of gate, up and down

struct GpuOptions {
  // Called before the first layer of experts of those types is loaded.
  std::function<void(const ExpertTypes& types, bool cached)> check_experts;
};

// The back end inside the module, unchecked. Programs use `make_cuda_backend`.
std::unique_ptr<Backend> make_gpu_backend(GpuOptions options = {});

}  // namespace turing::cuda
