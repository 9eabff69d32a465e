#pragma once

#include <functional>

#include "compute/compaction.hpp"
#include "compute/cuda/page_memory.hpp"
#include "compute/cuda/stepper.hpp"

namespace turing::cuda {

// What compaction borrows from its back end.
struct CompactionParts {
  const Device& device;
  Borrower& borrower;
  const AttentionPlan& plan;       // of the step in progress
  const DeviceMemory& workspace;   // allocated before any step; holds anything between operations
  std::function<void()> on_write;  // called before any rows change
  // Called after that, for where attention is to leave a copy of its output for the next product.
  std::function<Fragments(Rows output)> fragments_for;
  std::function<void(int head_width)> check;  // called before the first pages of a width; may be empty
};

std::unique_ptr<Compaction> make_gpu_compaction(CompactionParts parts);

}  // namespace turing::cuda
