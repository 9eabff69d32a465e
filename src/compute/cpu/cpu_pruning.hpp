#pragma once

#include "base/platform.hpp"
#include "compute/cpu/workers.hpp"
#include "compute/pruning.hpp"

namespace turing::cpu {

// A thread takes a strip of hidden channels through all three products, with no barrier between them. Each
// fixed segment of channels gives a partial output, and those are added in order, whoever made them.
class CpuPruning final : public Pruning {
 public:
  explicit CpuPruning(Workers& workers) : workers_(workers) {}

  std::unique_ptr<PrunedWeights> load(const PrunedSources& sources) override;
  void reserve();
  void feed_forward(const PrunedArgs& args) override;

 private:
  void run_strip(const PrunedArgs& args, int index, int thread) const;
  void add_partials(const PrunedArgs& args, int row, int first, int count) const;
  float* partial(int row, int segment) const;

  Workers& workers_;
  int width_ = 0;  // padded; these two are the largest of any layer
  int segments_ = 0;
  VirtualMemory inputs_;    // [rows of a pass, slices] of KeptSlice
  VirtualMemory partials_;  // [rows of a pass, segments, width]
  VirtualMemory rooms_;     // for each thread, as is the next
  VirtualMemory sums_;
};

}  // namespace turing::cpu
