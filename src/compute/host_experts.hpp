#pragma once

#include <functional>
#include <memory>
#include <span>

#include "compute/experts.hpp"

namespace turing {

// The CPU's help to a GPU whose experts pass through a cache: it computes some from the copy that the GPU
// would fetch. Every pointer is in the host's memory.
class HostExperts {
 public:
  static constexpr int kMaxRows = 256;  // in one call

  // Consecutive rows that go through one expert.
  struct Group {
    int expert;
    int rows;
  };

  virtual ~HostExperts() = default;

  // Layers are numbered as they come. `panels` has each expert's gate, up and down end to end, as
  // formats/packing.hpp packs them. Of the norm and the router, only the router's shape is used.
  virtual void add_layer(ExpertParts parts, const std::byte* panels) = 0;
  // After the last layer. Measures the rates.
  virtual void reserve() = 0;

  // What one more group is expected to take.
  virtual double seconds(int layer, int rows) const = 0;
  // The inputs are normed already, and the outputs are not weighted.
  virtual void compute(Rows outputs, Rows inputs, int layer, std::span<const Group> groups) = 0;
};

using MakeHostExperts = std::function<std::unique_ptr<HostExperts>()>;

}  // namespace turing
