#pragma once

#include "compute/cuda/device.hpp"
#include "compute/pruning.hpp"
#include "formats/columns.hpp"

namespace turing::cuda {

struct GpuColumns {
  ColumnLayout layout{};
  DeviceMemory memory;
};

struct GpuPrunedWeights final : PrunedWeights {
  GpuColumns gate, up, down;
};

// The list of rows is in the device's memory, and only its length shapes a launch.
void feed_forward_pruned(const Device& device, const PrunedArgs& args);

}  // namespace turing::cuda
