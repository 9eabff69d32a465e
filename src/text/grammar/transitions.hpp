#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace turing::grammar {

// From a state and a byte to a state. A mask asks it once for each node of the vocabulary's trie, so it is
// one flat table.
class Transitions {
 public:
  static constexpr int kMaxStates = 1 << 23;

  // -1 when it is not known. State 0 has no transitions.
  int32_t find(int32_t state, uint8_t byte) const { return slots_[slot_of(key_of(state, byte))].target; }

  void add(int32_t state, uint8_t byte, int32_t target) {
    if (2 * ++size_ > slots_.size()) grow();
    const uint32_t key = key_of(state, byte);
    slots_[slot_of(key)] = {key, target};
  }

  int64_t bytes() const { return static_cast<int64_t>(slots_.size() * sizeof(Slot)); }

 private:
  struct Slot {
    uint32_t key = 0;
    int32_t target = -1;
  };

  // It only saves work, so at this size it starts again.
  static constexpr size_t kMaxSlots = 1 << 22;

  static uint32_t key_of(int32_t state, uint8_t byte) { return static_cast<uint32_t>(state) << 8 | byte; }

  size_t slot_of(uint32_t key) const {
    const size_t last = slots_.size() - 1;
    size_t slot = key * uint64_t{0x9e3779b97f4a7c15} >> 40 & last;
    while (slots_[slot].key != key && slots_[slot].key != 0) slot = (slot + 1) & last;
    return slot;
  }

  void grow() {
    if (slots_.size() == kMaxSlots) {
      slots_.assign(kMaxSlots, {});
      size_ = 1;
      return;
    }
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != 0) slots_[slot_of(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  size_t size_ = 0;
};

}  // namespace turing::grammar
