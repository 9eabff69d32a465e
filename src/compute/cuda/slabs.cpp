#include "compute/cuda/slabs.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "compute/cuda/footprint.hpp"

namespace turing::cuda {
namespace {

constexpr size_t kPageBytes = 2 << 20;
// Nobody says how much is to come, and the last slab may stay nearly empty.
constexpr size_t kLeastSlabBytes = 16 << 20;
constexpr size_t kSlabOneIn = 32;

}  // namespace

std::shared_ptr<std::byte> Slabs::take(size_t bytes) {
  const size_t padded = round_up(bytes, kSlotAlignment);
  std::erase_if(rests_, [](const auto& rest) { return rest.second.slab.expired(); });
  std::shared_ptr<DeviceMemory> slab;
  std::span<std::byte> room;
  if (const auto fit = rests_.lower_bound(padded); fit != rests_.end()) {
    slab = fit->second.slab.lock();
    room = {fit->second.start, fit->first};
    rests_.erase(fit);
  } else {
    // More of the same size are likely to follow. The driver packs small allocations itself.
    const size_t count = std::max<size_t>(std::max(taken_ / kSlabOneIn, kLeastSlabBytes) / padded, 1);
    slab = allocate(bytes <= kPageBytes / 2 ? bytes : round_up(count * padded, kPageBytes));
    room = slab->as<std::byte>();
  }
  if (room.size() > padded) rests_.emplace(room.size() - padded, Rest{slab, &room[padded]});
  taken_ += bytes;
  return {slab, room.data()};
}

std::shared_ptr<DeviceMemory> Slabs::allocate(size_t bytes) const {
  auto slab = std::make_shared<DeviceMemory>(device_.allocate(bytes));
  device_.wait();
  return slab;
}

}  // namespace turing::cuda
