#pragma once

#include <map>
#include <utility>
#include <vector>

#include "compute/cuda/expert_link.hpp"
#include "compute/cuda/page_memory.hpp"
#include "compute/expert_cache.hpp"

namespace turing::cuda {

// Gives each slot of a cache a cell of the device's memory, and keeps the cache within the cells that there
// are. Some cells are its own. Each pool of pages is cut into cells too, which exist while all their pages
// are lent.
class SlotMemory final : public Borrower {
 public:
  struct Slot {
    std::byte* cell;
    ExpertLink::Ticket ticket = 0;  // of the fetch that filled it; 0 while it is empty
  };

  SlotMemory(const Device& device, ExpertLink& link, ExpertCache& cache, size_t cell_bytes, int own_cells);

  const Slot& operator[](int slot) const { return slots_[slot]; }
  void fill(int slot, ExpertLink::Ticket ticket) {
    filled_ += std::exchange(slots_[slot].ticket, ticket) == 0;
  }
  int filled() const { return filled_; }

  // These three are called between steps. `resize` goes as far as the cells do.
  void resize(int slots);
  void borrow(std::span<std::byte> pool, std::span<std::byte> part) override;
  void give_back(std::span<std::byte> pool, std::span<std::byte> part) override;

 private:
  void for_each_cell(std::span<std::byte> pool, std::span<std::byte> part,
                     FunctionRef<void(std::byte* cell, size_t shared_bytes)> visit) const;

  const Device& device_;
  ExpertLink& link_;
  ExpertCache& cache_;
  size_t cell_bytes_;
  DeviceMemory own_;
  std::vector<Slot> slots_;
  int filled_ = 0;
  std::vector<std::byte*> spare_cells_;
  std::map<std::byte*, size_t> lent_bytes_;  // of each cell among pages
};

}  // namespace turing::cuda
