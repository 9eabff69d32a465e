#pragma once

#include "base/error.hpp"
#include "compute/cuda/kernels/recurrence.hpp"

namespace turing::cuda {

class GpuRecurrence final : public Recurrence {
 public:
  explicit GpuRecurrence(const Device& device) : device_(device) {}

  void convolve(const ConvolveArgs& args, const Batch& batch) override {
    cuda::convolve(device_, args, batch);
  }

  void delta_rule(const DeltaArgs& args, const Batch& batch) override {
    invariant(!args.norm.centred && args.norm.bias == nullptr, "the rule's norm is an RMS norm");
    cuda::delta_rule(device_, args, batch);
  }

 private:
  const Device& device_;
};

}  // namespace turing::cuda
