#pragma once

#include "compute/cuda/device.hpp"
#include "compute/recurrence.hpp"

// The batch's arrays are in the device's memory, and only their lengths shape a launch.
namespace turing::cuda {

void convolve(const Device& device, const ConvolveArgs& args, const Batch& batch);
void delta_rule(const Device& device, const DeltaArgs& args, const Batch& batch);

}  // namespace turing::cuda
