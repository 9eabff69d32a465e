#pragma once

#include <thread>

#include "runtime/options.hpp"

namespace turing {

bool has_nvidia_driver();

// Where a model may come to use the GPU, starts its driver and checks it, which takes longer than opening the
// model. A `Runtime` waits for what is left of that, and reports any failure.
[[nodiscard]] std::jthread start_device(const RuntimeOptions& options);

}  // namespace turing
