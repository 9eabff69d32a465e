#include "memory/budget.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/bisection.hpp"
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
// Beside a coded cache, the pool of exact pages allows for sequences of this many pages, and grows by one for
// this many more.
constexpr int kShortSequencePages = 32, kPagesToAnExactOne = 16;

// Activations and the back end's scratch grow with the model.
int64_t working_bytes(const MemoryDemand& demand) {
  return demand.program_bytes + demand.weight_bytes / 10 + demand.scratch_bytes;
}

int least_context(const MemoryDemand& demand) {
  return demand.context > 0 ? demand.context : std::min(demand.model_context, kLeastContext);
}

// So that the size which a refusal names is enough.
int64_t round_up_as_shown(int64_t bytes) {
  const double step = bytes >= 1 << 30 ? 0x1p30 / 100 : 0x1p20;
  return static_cast<int64_t>(std::ceil(static_cast<double>(bytes) / step) * step);
}

// Enough for each sequence's next turn, and for a few openings that they share.
int most_states(const MemoryDemand& demand) {
  return demand.sequences + (demand.keeps_snapshots ? 2 * demand.sequences + 4 : 0);
}

// The slots, beyond `states`, that are of use and that `bytes` hold.
int more_states(const MemoryDemand& demand, int states, int64_t bytes) {
  if (demand.state_bytes == 0) return 0;
  return static_cast<int>(std::clamp<int64_t>(bytes / demand.state_bytes, 0, most_states(demand) - states));
}

// The longest context would leave slots nothing, so they get a third of what a useful one leaves. A second
// slot may exceed the share: without it a chat has no snapshot to resume from.
int states_before_pages(const MemoryDemand& demand, int64_t room, int64_t share) {
  const int context = demand.context > 0 ? demand.context : std::min(demand.model_context, kUsefulContext);
  const int64_t useful = cache_bytes(demand, pages_for_context(demand, context));
  return more_states(demand, 1, std::max((share - useful) / 3, std::min(room - useful, demand.state_bytes)));
}

}  // namespace

// A few windows' reach lets a long context leave room for other sequences, and the prefix cache keep a place
// to resume from beside those in use. Exact pages are dear, so they allow for one prompt at a time.
PageCounts pages_for_context(const MemoryDemand& demand, int context) {
  const int pages = pages_for(context);
  const int resting = std::min(demand.sequences, divide_up(pages, kShortSequencePages));
  const int windowed = demand.window_rest > 0 ? demand.window_reach + demand.window_rest * (resting + 1)
                                              : (std::min(demand.sequences, 4) + 1) * demand.window_reach;
  return {pages, pages > demand.window_reach ? std::min(pages, windowed) : 0, demand.state_bytes > 0 ? 1 : 0};
}

int64_t cache_bytes(const MemoryDemand& demand, PageCounts pages) {
  const int windowed = pages.windowed > 0 ? pages.windowed : pages.full;
  return pages.full * (demand.page_bytes - demand.window_page_bytes) + windowed * demand.window_page_bytes +
         std::min(pages.full, demand.tile_pages) * demand.tile_page_bytes + pages.states * demand.state_bytes;
}

int64_t bytes_with(const MemoryDemand& demand, PageCounts pages) {
  return demand.weight_bytes + demand.expert_bytes + working_bytes(demand) + cache_bytes(demand, pages);
}

int64_t least_bytes(const MemoryDemand& demand) {
  return bytes_with(demand, pages_for_context(demand, least_context(demand)));
}

CachePlan plan_cache(const MemoryDemand& demand, int64_t free_bytes) {
  if (demand.context > demand.model_context) {
    fail("a context of {} tokens is more than the model's {}", demand.context, demand.model_context);
  }
  if (free_bytes < least_bytes(demand)) {
    const int least = least_context(demand);
    const int64_t weights = demand.weight_bytes + demand.expert_bytes;
    throw OutOfMemory(fmt::format(
        "the model needs {} of memory ({} of weights, {} to work in, {} for a context of {} tokens), "
        "but {} is free for it",
        format_bytes(round_up_as_shown(least_bytes(demand))), format_bytes(weights),
        format_bytes(bytes_with(demand, 0) - weights),
        format_bytes(cache_bytes(demand, pages_for_context(demand, least))), least,
        format_bytes(free_bytes)));
  }
  int64_t room = free_bytes - bytes_with(demand, 0);
  auto share = static_cast<int64_t>(static_cast<double>(room) * demand.cache_share);
  const int states = states_before_pages(demand, room, share);
  room -= states * demand.state_bytes;
  share -= states * demand.state_bytes;
  const auto bytes_for = [&](int context) { return cache_bytes(demand, pages_for_context(demand, context)); };
  const int64_t allowed = std::min(room, std::max(share, bytes_for(kUsefulContext)));
  const int context =
      demand.context > 0
          ? demand.context
          : largest_up_to(demand.model_context, [&](int tokens) { return bytes_for(tokens) <= allowed; });

  // Other sequences are given a page of each kind at a time.
  const PageCounts one = pages_for_context(demand, context);
  const auto with_more = [&](int64_t more) {
    const auto grown = [&](int64_t least, int one_in) {
      return static_cast<int>(std::min({least + more / one_in, least * demand.sequences, kMaxPages}));
    };
    return PageCounts(grown(one.full, 1),
                      grown(one.windowed, demand.window_rest > 0 ? kPagesToAnExactOne : 1), one.states);
  };
  PageCounts pages = with_more(
      largest_up_to(kMaxPages, [&](int more) { return cache_bytes(demand, with_more(more)) <= share; }));
  pages.states += states + more_states(demand, pages.states + states, share - cache_bytes(demand, pages));
  return {context, pages};
}

std::string format_bytes(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 0x1p30) return fmt::format("{:.2f} GiB", amount / 0x1p30);
  if (amount >= 0x1p20) return fmt::format("{:.0f} MiB", amount / 0x1p20);
  if (amount >= 0x1p10) return fmt::format("{:.0f} KiB", amount / 0x1p10);
  return fmt::format("{} B", bytes);
}

}  // namespace turing
