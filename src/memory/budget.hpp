#pragma once

#include <cstdint>
#include <string>

namespace turing {

struct MemoryDemand {
  int64_t weight_bytes;
  int64_t page_bytes;
  int model_context;
  int context = 0;  // 0 for the model's own, or as much of it as fits
  int sequences = 1;
};

struct CachePlan {
  int context;
  int pages;  // a full context for every sequence where memory allows, and always for one
};

// Fails, with the figures, when the weights or a context that was asked for do not fit.
CachePlan plan_cache(const MemoryDemand& demand, int64_t free_bytes);

// For people: "270 MB", "1.24 GB".
std::string format_bytes(int64_t bytes);

}  // namespace turing
