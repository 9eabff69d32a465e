#pragma once

#include "compute/cuda/expert_layout.hpp"
#include "compute/cuda/kernels/mixing.hpp"

namespace turing::cuda {

// The stages of a mixture, wherever its experts are, and the memory between them. Each only enqueues.
class Mixer {
 public:
  // The largest of all layers.
  struct Sizes {
    int experts = 0;
    int chosen = 0;
    int width = 0;
    int hidden = 0;
  };

  // Some groups, which hold every one of `count` consecutive ranks.
  struct Wave {
    int first_group;
    int groups;
    int first_rank;
    int count;
  };

  explicit Mixer(const Device& device) : device_(device) {}

  void fit(const ExpertLayer& layer);
  void reserve(int rows);
  const Sizes& sizes() const { return sizes_; }

  // The picks of a step as they lie in `memory`, of the device or the host, and the bytes that they take.
  static SortedPicks lay_out(std::byte* memory, int picks);
  static size_t sorted_bytes(int picks, int groups);
  size_t most_sorted_bytes() const;

  // Also keeps norm(x) for the waves. Given where the experts are, it sorts the picks too.
  void route(Choice* choices, Rows x, const ExpertLayer& layer, const Batch& batch,
             const ExpertArray& experts = {});
  // These follow `route`, once the picks are in `sorted()`.
  void compute(const GpuExpertLayer& layer, const Wave& wave);
  void add(Rows sum, const Choice* choices, int chosen);

  std::byte* sorted() const { return sorted_.as<std::byte>().data(); }
  float* outputs() const { return outputs_.as<float>().data(); }  // [ranks, width]

 private:
  struct FragmentRoom {
    DeviceMemory halves;
    DeviceMemory scales;

    Fragments of(Rows rows) const;
  };

  FragmentRoom fragment_room(int tokens, int width) const;

  const Device& device_;
  Sizes sizes_;
  int most_rows_ = 0;
  Fragments routed_{};
  FragmentRoom inputs_;
  FragmentRoom gated_;
  DeviceMemory logits_;
  DeviceMemory sorted_;
  DeviceMemory gates_;
  DeviceMemory ups_;
  DeviceMemory outputs_;
};

}  // namespace turing::cuda
