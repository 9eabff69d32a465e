#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "compute/cuda/expert_link.hpp"
#include "compute/cuda/footprint.hpp"

namespace turing::cuda {

// Device memory through which the host's matrices pass as tiles. While one is multiplied, those that followed
// it the last time are on their way, as many as there is room for.
class MatrixRing {
 public:
  struct Stored {
    ElementType type;
    int rows;
    int columns;
    const std::byte* panels;  // must outlive the ring
  };

  // They are first expected in this order. Each is sent once, which refuses the weights that loading a
  // resident one would.
  MatrixRing(const Device& device, std::vector<Stored> matrices, size_t piece_bytes = kRingPieceBytes);

  // For what the device's stream is given from now until the next call.
  Tiles bring(int matrix);

 private:
  struct Arrival {
    int matrix;
    std::span<std::byte> tiles;
    ExpertLink::Ticket ticket;
  };

  // False when it is in the ring already, or has no room there yet.
  bool send(int matrix);

  const Device& device_;
  std::vector<Stored> matrices_;
  size_t piece_bytes_;
  std::vector<int> successors_;
  std::optional<int> last_;  // that was brought
  DeviceMemory memory_;
  Event released_ = make_event();  // ends every use of what has left `arrivals_`
  std::deque<Arrival> arrivals_;
  ExpertLink link_;  // last, so that it drains before the memory goes
};

}  // namespace turing::cuda
