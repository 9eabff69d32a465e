#pragma once

#include <deque>
#include <optional>

#include "compute/cuda/host_copy.hpp"
#include "compute/cuda/miss_split.hpp"
#include "compute/cuda/mixer.hpp"
#include "compute/cuda/slot_memory.hpp"
#include "compute/host_experts.hpp"

namespace turing::cuda {

// Experts that live in the host's memory and pass through slots on the device.
//
// Each layer begins by waiting for the device's stream, to learn its choices. That wait is also what makes
// slots safe to fill: afterwards only this layer's kernels can read any, and theirs are pinned.
class CachedExperts {
 public:
  // `host` may be null.
  CachedExperts(const Device& device, Mixer& mixer, const ExpertCacheOptions& options,
                std::unique_ptr<HostExperts> host)
      : device_(device), mixer_(mixer), options_(options), host_(std::move(host)) {}

  std::unique_ptr<GpuExpertLayer> load(ExpertParts parts);
  void reserve(int rows);
  void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch);

  void resize(int64_t bytes);
  ExpertUsage usage() const;
  // After `reserve`.
  Borrower& borrower() { return slots_.value(); }

 private:
  struct Layer;

  // What outlives a layer's handle, because copies from it may.
  struct Stock {
    const Layer* layer;
    HostCopy copy;
    std::array<std::vector<float>, 3> biases;  // for the CPU
    double copy_seconds = 0;                   // of one expert
  };

  // An expert that some rows chose.
  struct Need {
    int expert;
    int picks;
    int slot;   // or nowhere
    int place;  // in the link's queue, were every miss fetched; 0 when it is here
    std::byte* tiles = nullptr;
  };

  // A layer's needs, in the order of their ranks.
  struct Division {
    std::span<Need> present;
    std::span<Need> arriving;  // in slots
    std::span<Need> passing;   // through transit cells
    std::span<Need> left;      // to the CPU
  };

  // A step's copy of what the routers said.
  struct Routed {
    std::span<Choice> choices;
    std::span<Choice> guesses;  // of the next layer; may be empty
  };

  void introduce_to_host(Stock& stock);
  void try_link(Stock& stock);
  Routed route(Rows x, const Layer& layer, const Batch& batch);
  void find_needs(const Layer& layer, std::span<const Choice> choices, int rows, bool is_decoding);
  size_t count_for_host(const Layer& layer) const;
  Division divide(const Layer& layer, bool may_evict);
  void send_picks(std::span<const Choice> choices, int chosen, size_t needs_on_device);
  void compute_on_device(const Layer& layer, const Division& division, int rows);
  void fetch_ahead(const Layer& layer, std::span<const Need> left, std::span<Choice> guesses, int allowed);
  Rows send_to_host(Rows x, const Layer& layer, std::span<const Need> left);
  void compute_on_host(Rows inputs, const Layer& layer, std::span<const Need> left, int picks);

  bool has_room(bool may_evict) const;
  int admit(const Layer& layer, int expert, bool is_guess);
  ExpertLink::Ticket fetch(std::byte* tiles, const Layer& layer, int expert, cudaEvent_t after = nullptr);
  void pin(int slot);
  std::byte* transit_cell(size_t index) const;

  const Device& device_;
  Mixer& mixer_;
  ExpertCacheOptions options_;
  std::unique_ptr<ThreadPool> readers_;  // while loading
  std::deque<Stock> stocks_;
  std::unique_ptr<HostExperts> host_;
  size_t slot_bytes_ = 0;
  size_t most_panel_bytes_ = 0;

  DeviceMemory routed_;
  PinnedMemory routed_copy_;
  PinnedMemory sorted_picks_;
  PinnedMemory host_outputs_;
  DeviceMemory normed_;
  PinnedMemory host_inputs_;
  Event host_inputs_ready_;
  DeviceMemory transit_;
  std::array<Event, 2> waves_done_;

  ExpertCache cache_;
  std::optional<SlotMemory> slots_;
  std::optional<ExpertLink> link_;  // after all that it reads and writes, so that it drains before those go
  Allowance allowance_;
  int64_t fetched_bytes_ = 0;

  // Of the layer in progress.
  std::vector<int> counts_;
  std::vector<int> next_ranks_;
  std::vector<Need> needs_;
  std::vector<int> pinned_;
  std::vector<HostExperts::Group> host_groups_;
};

}  // namespace turing::cuda
