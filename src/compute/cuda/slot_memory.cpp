#include "compute/cuda/slot_memory.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing::cuda {

SlotMemory::SlotMemory(const Device& device, ExpertLink& link, ExpertCache& cache, size_t cell_bytes,
                       int own_cells)
    : device_(device),
      link_(link),
      cache_(cache),
      cell_bytes_(cell_bytes),
      own_(device.allocate(own_cells * cell_bytes)) {
  for (int cell = 0; cell < own_cells; ++cell)
    spare_cells_.push_back(&own_.as<std::byte>()[cell * cell_bytes]);
}

void SlotMemory::resize(int slots) {
  const size_t count = std::min<size_t>(slots, slots_.size() + spare_cells_.size());
  // An expert that changes its slot keeps its cell.
  cache_.resize(static_cast<int>(count), [&](int from, int to) { std::swap(slots_[from], slots_[to]); });
  for (; slots_.size() > count; slots_.pop_back()) spare_cells_.push_back(slots_.back().cell);
  for (; slots_.size() < count; spare_cells_.pop_back()) slots_.push_back({spare_cells_.back()});
  filled_ = std::min(filled_, cache_.capacity());  // empty slots go first
}

void SlotMemory::borrow(std::span<std::byte> pool, std::span<std::byte> part) {
  for_each_cell(pool, part, [&](std::byte* cell, size_t shared_bytes) {
    const size_t lent = lent_bytes_[cell] += shared_bytes;
    invariant(lent <= cell_bytes_, "a page is not lent twice");
    if (lent == cell_bytes_) spare_cells_.push_back(cell);
  });
}

void SlotMemory::give_back(std::span<std::byte> pool, std::span<std::byte> part) {
  link_.await_all();
  const auto is_lost = [&](const std::byte* cell) {
    return cell < part.data() + part.size() && cell + cell_bytes_ > part.data();
  };
  size_t cells = slots_.size() + spare_cells_.size();
  for_each_cell(pool, part, [&](std::byte* cell, size_t shared_bytes) {
    size_t& lent = lent_bytes_[cell];
    invariant(lent >= shared_bytes, "a page that is reclaimed was lent");
    if (lent == cell_bytes_) --cells;
    lent -= shared_bytes;
  });

  // The policy chooses which experts go. Those that it keeps move out of the way.
  if (cells < slots_.size()) resize(static_cast<int>(cells));
  std::erase_if(spare_cells_, is_lost);
  for (Slot& slot : slots_) {
    if (!is_lost(slot.cell)) continue;
    check(cudaMemcpyAsync(spare_cells_.back(), slot.cell, cell_bytes_, cudaMemcpyDeviceToDevice,
                          device_.stream));
    slot.cell = spare_cells_.back();
    spare_cells_.pop_back();
  }
  // Attention multiplies what it masks, so tiles must not be left to pass for infinite keys.
  check(cudaMemsetAsync(part.data(), 0, part.size(), device_.stream));
}

void SlotMemory::for_each_cell(std::span<std::byte> pool, std::span<std::byte> part,
                               FunctionRef<void(std::byte*, size_t)> visit) const {
  const size_t first = part.data() - pool.data(), end = first + part.size();
  for (size_t at = first / cell_bytes_ * cell_bytes_; at < end && at + cell_bytes_ <= pool.size();
       at += cell_bytes_)
    visit(&pool[at], std::min(at + cell_bytes_, end) - std::max(at, first));
}

}  // namespace turing::cuda
