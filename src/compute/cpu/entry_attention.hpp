#pragma once

#include "base/platform.hpp"
#include "compute/cpu/latent_kernels.hpp"
#include "compute/cpu/workers.hpp"
#include "compute/latent.hpp"

namespace turing::cpu {

// Scores entries against queries: to attend to them, or to choose the best.
class EntryAttention {
 public:
  EntryAttention(Workers& workers, const LatentKernels& kernels);

  void reserve_selection(int entries);
  void select(const SelectArgs& args, const Batch& batch);
  void attend(const AttendEntriesArgs& args, const Batch& batch);

 private:
  struct Room;
  class Bundle;

  void attend_by_segment(const AttendEntriesArgs& args, const Batch& batch, int bundles, int segments);
  void score(float* scores, const SelectArgs& args, const Batch& batch, int row, int first, int end,
             Room& room);

  Workers& workers_;
  const LatentKernels& kernels_;
  VirtualMemory rooms_;     // one for each thread
  VirtualMemory partials_;  // when a bundle's segments go to different threads
  size_t most_candidates_ = 0;
  VirtualMemory scores_;  // of a few rows at a time, and as much again to sort them in
};

}  // namespace turing::cpu
