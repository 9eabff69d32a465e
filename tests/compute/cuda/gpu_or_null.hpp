#pragma once

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "compute/cuda/cuda_backend.hpp"

namespace turing {

// Only the lack of a module or of a GPU skips: a GPU that fails its self-check fails the tests.
inline std::unique_ptr<Backend> gpu_or_null() {
  try {
    return make_cuda_backend();
  } catch (const Error& error) {
    if (testing::Value(error.what(), testing::ContainsRegex("no CUDA module|no NVIDIA"))) return nullptr;
    throw;
  }
}

}  // namespace turing
