#pragma once

#include <cstdint>

namespace turing {

// A look-up is one step's need of one expert, however many of its rows chose it.
struct LookUps {
  int64_t hits = 0;
  int64_t prefetched = 0;  // fetched for this step, ahead of its need
  int64_t misses = 0;

  int64_t total() const { return hits + prefetched + misses; }
};

// All zero where no experts pass through a cache.
struct ExpertUsage {
  int64_t cache_bytes = 0;  // that its slots may take now
  int64_t fetched_bytes = 0;
  LookUps decoding;  // by steps with one row for each sequence
  LookUps prefilling;
};

}  // namespace turing
