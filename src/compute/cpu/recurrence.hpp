#pragma once

#include "compute/cpu/recurrence_kernels.hpp"
#include "compute/cpu/workers.hpp"

namespace turing::cpu {

// Those of the same instruction set as `kernels`; the portable ones for a set that is only emulated.
const RecurrenceKernels& recurrence_kernels_beside(const Kernels& kernels);

// Goes through each sequence a token at a time. Threads share out sequences, channels, heads and columns.
class CpuRecurrence final : public Recurrence {
 public:
  CpuRecurrence(Workers& workers, const RecurrenceKernels& kernels) : workers_(workers), kernels_(kernels) {}

  void convolve(const ConvolveArgs& args, const Batch& batch) override;
  void delta_rule(const DeltaArgs& args, const Batch& batch) override;

 private:
  Workers& workers_;
  const RecurrenceKernels& kernels_;
};

}  // namespace turing::cpu
