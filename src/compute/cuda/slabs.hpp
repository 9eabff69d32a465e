#pragma once

#include <map>
#include <memory>

#include "compute/cuda/device.hpp"

namespace turing::cuda {

// Lays matrices end to end in shared allocations. The driver rounds a large one up to pages of 2 MiB, which
// for each matrix by itself would add 6% to an 8B model of 4 bits, and over 40% to one of 0.5B.
class Slabs {
 public:
  explicit Slabs(const Device& device) : device_(device) {}

  // Zeroed, for any stream. A slab is freed with the last of its parts.
  std::shared_ptr<std::byte> take(size_t bytes);

 private:
  struct Rest {
    std::weak_ptr<DeviceMemory> slab;
    std::byte* start;
  };

  std::shared_ptr<DeviceMemory> allocate(size_t bytes) const;

  const Device& device_;
  std::multimap<size_t, Rest> rests_;  // by their size
  size_t taken_ = 0;
};

}  // namespace turing::cuda
