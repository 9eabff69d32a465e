#pragma once

#include <string_view>
#include <vector>

#include "compute/cpu/kernels.hpp"

namespace turing::cpu {

// Those that this processor can run, the fastest first.
std::vector<const Kernels*> runnable_kernels();

// The fastest when `name` is empty.
const Kernels& choose_kernels(std::string_view name);
// Those that TURING_ISA names, or else the best.
const Kernels& default_kernels();

// For `ProductTask::streams`.
int choose_streams();

}  // namespace turing::cpu
