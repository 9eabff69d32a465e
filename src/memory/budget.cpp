#include "memory/budget.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "memory/page_pool.hpp"

namespace turing {
namespace {

// A context shortened below this would hold no useful prompt.
constexpr int kLeastContext = 256;
// A cache may exceed its share to hold this much.
constexpr int kUsefulContext = 4096;
// Slots are numbered with 32 bits.
constexpr int64_t kMaxPages = std::numeric_limits<int32_t>::max() / kPageTokens;

// Activations, logits, the vocabulary and the back end's scratch, which all grow with the model.
int64_t working_bytes(int64_t weight_bytes) { return 100'000'000 + weight_bytes / 10; }

int least_context(const MemoryDemand& demand) {
  return demand.context > 0 ? demand.context : std::min(demand.model_context, kLeastContext);
}

}  // namespace

int64_t bytes_with(const MemoryDemand& demand, int pages) {
  return demand.weight_bytes + working_bytes(demand.weight_bytes) + demand.scratch_bytes +
         pages * demand.page_bytes;
}

int64_t least_bytes(const MemoryDemand& demand) {
  return bytes_with(demand, pages_for(least_context(demand)));
}

CachePlan plan_cache(const MemoryDemand& demand, int64_t free_bytes) {
  if (demand.context > demand.model_context) {
    fail("a context of {} tokens is more than the model's {}", demand.context, demand.model_context);
  }
  if (free_bytes < least_bytes(demand)) {
    const int least = least_context(demand);
    throw OutOfMemory(fmt::format(
        "the model needs {} of memory ({} of weights, {} to work in, {} for a context of {} tokens), "
        "but {} is free for it",
        format_bytes(least_bytes(demand)), format_bytes(demand.weight_bytes),
        format_bytes(bytes_with(demand, 0) - demand.weight_bytes),
        format_bytes(pages_for(least) * demand.page_bytes), least, format_bytes(free_bytes)));
  }
  const int64_t room = std::min((free_bytes - bytes_with(demand, 0)) / demand.page_bytes, kMaxPages);
  const auto share = static_cast<int64_t>(static_cast<double>(room) * demand.cache_share);
  const int64_t fitting = std::min(room, std::max<int64_t>(share, pages_for(kUsefulContext))) * kPageTokens;
  const int64_t context =
      demand.context > 0 ? demand.context : std::min<int64_t>(demand.model_context, fitting);
  const int64_t one = pages_for(context);
  return {static_cast<int>(context), static_cast<int>(std::clamp(share, one, one * demand.sequences))};
}

std::string format_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e9) return fmt::format("{:.2f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.0f} MB", amount / 1e6);
  if (amount >= 1e3) return fmt::format("{:.0f} kB", amount / 1e3);
  return fmt::format("{} B", bytes);
}

}  // namespace turing
