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

inline float angle_of(const Rotary& rotary, int pair, const Batch& batch, int row) {
  float angle = 0;
  for (int axis = 0; axis < (rotary.is_spatial ? kAxes : 1); ++axis) {
    const bool has_own = rotary.is_spatial && !batch.coordinates.empty();
    const int position = has_own ? batch.coordinates[row * kAxes + axis] : batch.positions[row];
    angle += static_cast<float>(position) * rotary.frequencies[axis * rotary.pairs + pair];
  }
  return angle;
}

// What the back ends that compute in the host's own memory have in common.
class HostBackend : public Backend {
 public:
  int64_t free_memory() const override { return available_memory(); }
  std::unique_ptr<Buffer> allocate(size_t floats) override { return std::make_unique<HostBuffer>(floats); }
  void upload(float* to, std::span<const float> from) override { std::copy(from.begin(), from.end(), to); }
  void download(std::span<float> to, const float* from) override { std::copy_n(from, to.size(), to.data()); }
  void copy(float* to, const float* from, size_t floats) override { std::copy_n(from, floats, to); }

  void gather(Rows output, Rows input, std::span<const int32_t> indices) override {
    for (int row = 0; row < output.count; ++row)
      std::copy_n(input.row(indices[row]), input.width, output.row(row));
  }
};

}  // namespace turing
