#pragma once

#include <array>

#include "compute/cuda/kernels/kernels.hpp"
#include "compute/experts.hpp"

namespace turing::cuda {

// Where an expert's gate, up and down lie: as tiles on the device, and as the CPU's panels on the host.
struct ExpertLayout {
  struct Part {
    ElementType type;
    int rows;
    int columns;
    size_t tiles_at;
    size_t panels_at;

    Tiles tiles_in(std::byte* expert) const;
  };

  explicit ExpertLayout(const ExpertParts& layer);

  // The three sources of an expert, which must be of this layout.
  std::array<MatrixSource, 3> sources(const ExpertParts& layer, int expert) const;

  std::array<Part, 3> parts;
  size_t tile_bytes = 0;
  size_t panel_bytes = 0;
};

class GpuExpertLayer : public ExpertLayer {
 public:
  using ExpertLayer::ExpertLayer;

  const ExpertLayout layout{parts};
};

}  // namespace turing::cuda
