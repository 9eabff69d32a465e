#pragma once

#include <algorithm>

#include "base/platform.hpp"
#include "compute/backend.hpp"

namespace turing {

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(size_t floats) : memory_(floats * sizeof(float)) {}
  float* data() const override { return memory_.as<float>(); }

 private:
  VirtualMemory memory_;
};

// What the back ends that compute in the host's own memory have in common.
class HostBackend : public Backend {
 public:
  int64_t free_memory() const override { return available_memory(); }
  std::unique_ptr<Buffer> allocate(size_t floats) override { return std::make_unique<HostBuffer>(floats); }
  void upload(float* to, std::span<const float> from) override { std::copy(from.begin(), from.end(), to); }
  void download(std::span<float> to, const float* from) override { std::copy_n(from, to.size(), to.data()); }

  void gather(Rows output, Rows input, std::span<const int32_t> indices) override {
    for (int row = 0; row < output.count; ++row)
      std::copy_n(input.row(indices[row]), input.width, output.row(row));
  }
};

}  // namespace turing
