#pragma once

#include <algorithm>
#include <cstdint>

#include "base/uncached_reader.hpp"

// What experts take on the CPU beside their weights, for a plan.
namespace turing::cpu {

inline constexpr int kFetchThreads = 6;
// A wave is computed while the next is fetched, and wrong guesses may still be arriving.
inline constexpr int kWavesAtOnce = 3;

// With fewer, one token's experts would take several waves.
constexpr int least_expert_slots(int chosen) { return kWavesAtOnce * chosen; }

// Each thread has two windows, and the rows that it packs.
constexpr int64_t fetch_footprint(int64_t expert_bytes) {
  return int64_t{3} * kFetchThreads * std::min<int64_t>(expert_bytes / 2, UncachedReader::kWindowBytes);
}

constexpr int64_t mixing_footprint(int rows, int chosen, int hidden) {
  return int64_t{sizeof(float)} * rows * chosen * hidden;
}

}  // namespace turing::cpu
