#pragma once

#include <memory>

#include "compute/backend.hpp"

namespace turing {

namespace cpu {
struct Kernels;
}

// Uses the best kernels that the processor can run, or those that TURING_ISA names.
std::unique_ptr<Backend> make_cpu_backend(int threads);

std::unique_ptr<Backend> make_cpu_backend(int threads, const cpu::Kernels& kernels, int streams);

}  // namespace turing
