#pragma once

#include "compute/cpu/recurrence_kernels.hpp"
#include "compute/cpu/workers.hpp"

namespace turing::cpu {

// Goes through each sequence a token at a time. Threads share out sequences, channels, heads and columns.
class CpuRecurrence final : public Recurrence {
 public:
  explicit CpuRecurrence(Workers& workers) : workers_(workers) {}

  void convolve(const ConvolveArgs& args, const Batch& batch) override;
  void delta_rule(const DeltaArgs& args, const Batch& batch) override;

 private:
  Workers& workers_;
  const RecurrenceKernels& kernels_ = workers_.kernels.recurrence;
};

}  // namespace turing::cpu
