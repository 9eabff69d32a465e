#pragma once

#include "compute/cuda/device.hpp"
#include "compute/operands.hpp"

namespace turing::cuda {

// As `Backend::checksum`. Only the sums leave the device.
void checksum_pages(const Device& device, const DeviceMemory& workspace, std::span<uint64_t> sums,
                    std::span<const int32_t> pages, std::span<const Paged* const> layers);

}  // namespace turing::cuda
