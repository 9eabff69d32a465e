#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"

namespace turing {

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

struct MemoryDemand {
  int64_t weight_bytes;
  int64_t page_bytes;
  int model_context;
  int context = 0;  // 0 for the model's own, or as much of it as fits
  int sequences = 1;
  double cache_share = 1;     // of what the weights leave; a short or given context may take more
  int64_t scratch_bytes = 0;  // beyond what any model of this size takes
};

struct CachePlan {
  int context;
  int pages;  // a full context for every sequence where memory allows, and always for one
};

// The weights, the working memory and `pages` of cache.
int64_t bytes_with(const MemoryDemand& demand, int pages);
// What `plan_cache` needs to succeed.
int64_t least_bytes(const MemoryDemand& demand);

// Throws `OutOfMemory`, with the figures, when the weights or a context that was asked for do not fit.
CachePlan plan_cache(const MemoryDemand& demand, int64_t free_bytes);

// For people: "270 MB", "1.24 GB".
std::string format_bytes(int64_t bytes);

}  // namespace turing
