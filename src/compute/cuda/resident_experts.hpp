#pragma once

#include "compute/cuda/mixer.hpp"
#include "compute/cuda/uploader.hpp"

namespace turing::cuda {

// Experts that are all in the device's memory. Nothing returns to the host, so a step can be captured.
class ResidentExperts {
 public:
  ResidentExperts(const Device& device, Mixer& mixer) : device_(device), mixer_(mixer) {}

  std::unique_ptr<GpuExpertLayer> load(ExpertParts parts);
  void reserve(int rows);
  void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch);

 private:
  const Device& device_;
  Mixer& mixer_;
  std::unique_ptr<Uploader> uploader_;  // while loading
  DeviceMemory choices_;
};

}  // namespace turing::cuda
