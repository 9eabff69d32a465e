#pragma once

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace turing::drafter {

// The standard library fixes its generators, but not its distributions or its shuffle.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  uint64_t bits() { return generator_(); }
  int below(size_t count) { return static_cast<int>(bits() % count); }
  // Uniform, with a mean of 0 and a variance of 1.
  float centred() { return (static_cast<float>(bits() >> 40) * 0x1p-23F - 1) * 1.7320508F; }

  template <class Item>
  void shuffle(std::vector<Item>& items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  std::mt19937_64 generator_;
};

}  // namespace turing::drafter
