#pragma once

#include <array>

#include "compute/cuda/expert_layout.hpp"

namespace turing::cuda {

// Brings experts from the host's panels to the device's tiles, in order, beside the device's own stream. One
// is copied while the one before it is turned into tiles.
class ExpertLink {
 public:
  using Ticket = int64_t;  // counts fetches from 1

  ExpertLink(const Device& device, size_t most_panel_bytes);
  ExpertLink(const ExpertLink&) = delete;
  ~ExpertLink() { drain(); }

  // Nothing on the device's stream may still be using `tiles`, unless that ends with the event `after`.
  Ticket fetch(std::byte* tiles, const std::byte* panels, const ExpertLayout& layout,
               cudaEvent_t after = nullptr) {
    return fetch(tiles, {panels, layout.panel_bytes}, layout.parts, after);
  }
  // The same for any matrices.
  Ticket fetch(std::byte* tiles, std::span<const std::byte> panels, std::span<const ExpertLayout::Part> parts,
               cudaEvent_t after);
  // Makes the device's stream wait for that fetch. The host goes on.
  void await(Ticket ticket);
  void await_all() { await(sent_); }
  // Blocks the host.
  void drain() const { cudaStreamSynchronize(tiling_.get()); }

  // Waits for the device's stream, and finds out how far the link has come.
  void catch_up();
  Ticket arrived() const { return arrived_; }
  Ticket sent() const { return sent_; }

  // Waits, and fails if anything fetched so far had a weight that tiles cannot hold.
  void check_range();

 private:
  static constexpr int kStages = 2;

  // When it has been used again since, it stands for a later fetch, which is safe to wait for.
  cudaEvent_t event_of(Ticket ticket) const { return tiled_[ticket % tiled_.size()].get(); }

  const Device& device_;
  Stream copying_ = make_urgent_stream();
  Stream tiling_ = make_urgent_stream();
  Event copied_ = make_event();
  std::array<Event, 64> tiled_;
  std::array<DeviceMemory, kStages> stages_;
  DeviceMemory overflow_;
  Ticket sent_ = 0;
  Ticket awaited_ = 0;
  Ticket arrived_ = 0;
};

}  // namespace turing::cuda
