#pragma once

#include <vector>

#include "compute/cuda/kernels/sampling.hpp"

namespace turing::cuda {

// Sends a step's draws in one copy, behind its kernels. The tokens come back through pinned memory.
class GpuChooser final : public Chooser {
 public:
  // The `workspace` is used only during `choose`.
  GpuChooser(const Device& device, const DeviceMemory& workspace);

  void choose(Rows logits, std::span<Choice> choices) override;

 private:
  // As many of the first choices as the workspace holds; returns their number.
  size_t choose_some(Rows logits, std::span<Choice> choices);

  const Device& device_;
  const DeviceMemory& workspace_;
  PinnedMemory tokens_;
  std::vector<std::byte> bytes_;
};

}  // namespace turing::cuda
