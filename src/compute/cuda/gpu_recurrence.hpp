#pragma once

#include "compute/backend.hpp"
#include "compute/cuda/kernels/recurrence.hpp"

namespace turing::cuda {

// `backend` norms and gates the result.
class GpuRecurrence final : public Recurrence {
 public:
  GpuRecurrence(Backend& backend, const Device& device) : backend_(backend), device_(device) {}

  void convolve(const ConvolveArgs& args, const Batch& batch) override {
    cuda::convolve(device_, args, batch);
  }

  void delta_rule(const DeltaArgs& args, const Batch& batch) override {
    advance_states(device_, args, batch);
    const Rows heads = args.values.split(args.shape.value_width);
    backend_.normalize(heads, heads, args.norm);
    backend_.activate(args.gates, args.activation, args.values.data);
  }

 private:
  Backend& backend_;
  const Device& device_;
};

}  // namespace turing::cuda
