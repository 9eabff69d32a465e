#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"
#include "compute/batch.hpp"

namespace turing {

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

struct MemoryDemand {
  int64_t weight_bytes;  // besides routed experts
  int64_t page_bytes;
  int model_context;
  int context = 0;  // 0 for the model's own, or as much of it as fits
  int sequences = 1;
  double cache_share = 1;         // of what the weights leave; a short or given context may take more
  int64_t scratch_bytes = 0;      // beyond what any model of this size takes
  int64_t window_page_bytes = 0;  // of `page_bytes`, in layers that have a window
  int window_reach = 0;           // the most pages of those layers that a sequence holds at once
  int window_rest = 0;            // if not 0, what it holds while it decodes, and only prompts get more
  // An image encoder's scratch grows with the context, up to that of the largest tile.
  int64_t tile_page_bytes = 0;
  int tile_pages = 0;
  int64_t state_bytes = 0;      // of one slot of recurrent state
  bool keeps_snapshots = true;  // of that state, in further slots
  int64_t expert_bytes = 0;     // all routed experts, or the fewest slots for them
  // The program, the vocabulary and the activations of any small model.
  int64_t program_bytes = 100'000'000;
};

// Memory that pages and expert slots share.
struct SharedBudget {
  int64_t bytes;
  int64_t page_bytes;   // the most of it that pages take
  int64_t state_bytes;  // of a slot of recurrent state; 0 where those have memory of their own
};

struct CachePlan {
  int context;
  // A full context for every sequence where memory allows, and always for one; slots likewise.
  PageCounts pages;
};

// What one sequence needs for a context of this many tokens.
PageCounts pages_for_context(const MemoryDemand& demand, int context);
int64_t cache_bytes(const MemoryDemand& demand, PageCounts pages);
// The weights, the experts, the working memory and `pages` of cache.
int64_t bytes_with(const MemoryDemand& demand, PageCounts pages);
// What `plan_cache` needs to succeed.
int64_t least_bytes(const MemoryDemand& demand);

// Throws `OutOfMemory`, with the figures, when the weights or a context that was asked for do not fit.
CachePlan plan_cache(const MemoryDemand& demand, int64_t free_bytes);

// For people, in the units that flags take: "257 MiB", "1.15 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace turing
