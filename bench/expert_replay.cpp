// Replays real routing through the expert cache, LRU and the optimum, and prints the share of decoding's
// look-ups that each hits. expert_trace.py writes the trace, which is read from standard input.
#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <vector>

#include "compute/expert_cache.hpp"

namespace {

using namespace turing;

// What one step asks of one layer.
struct Visit {
  int layer;
  int rows;
  std::vector<int> counts;
};

struct Trace {
  int layers = 0;
  int experts = 0;  // in each
  std::vector<Visit> visits;
};

Trace read_trace() {
  Trace trace;
  std::cin >> trace.layers >> trace.experts;
  for (Visit visit{0, 0, std::vector<int>(trace.experts)}; std::cin >> visit.layer >> visit.rows;) {
    for (int& count : visit.counts) std::cin >> count;
    trace.visits.push_back(visit);
  }
  return trace;
}

double share_of(const LookUps& look_ups) {
  return static_cast<double>(look_ups.hits) / static_cast<double>(look_ups.total());
}

double replay_ours(const Trace& trace, int slots) {
  ExpertCache cache;
  for (int layer = 0; layer < trace.layers; ++layer) cache.add_layer(trace.experts);
  cache.resize(slots, [](int, int) {});
  for (const auto& [layer, rows, counts] : trace.visits) {
    cache.look_up(layer, counts, rows, rows == 1);
    std::vector<int> pinned;
    for (int expert = 0; expert < trace.experts; ++expert) {
      if (counts[expert] == 0) continue;
      const int slot = cache.slot_of(layer, expert);
      cache.pin(pinned.emplace_back(slot != ExpertCache::kNowhere ? slot : cache.admit(layer, expert)));
    }
    for (const int slot : pinned) cache.unpin(slot);
  }
  return share_of(cache.decoding());
}

// LRU evicts the expert whose last use is earliest, and the optimum the one whose next use is latest.
double replay_plain(const Trace& trace, int slots, bool is_optimal) {
  const auto end = static_cast<int>(trace.visits.size());
  const auto next_use = [&](int visit, int expert) {
    do visit += trace.layers;
    while (visit < end && trace.visits[visit].counts[expert] == 0);
    return visit;
  };
  constexpr int kAbsent = INT32_MIN;
  std::vector<int> urgency(static_cast<size_t>(trace.layers) * trace.experts, kAbsent);  // to evict it
  LookUps decoding;
  for (int visit = 0, used = 0; visit < end; ++visit) {
    const auto& [layer, rows, counts] = trace.visits[visit];
    int* own = &urgency[static_cast<size_t>(layer) * trace.experts];
    for (int expert = 0; expert < trace.experts; ++expert) {
      if (counts[expert] == 0) continue;
      if (rows == 1) ++(own[expert] != kAbsent ? decoding.hits : decoding.misses);
      used += own[expert] == kAbsent ? 1 : 0;
      own[expert] = kAbsent + 1;
    }
    for (; used > slots; --used) *std::ranges::max_element(urgency) = kAbsent;
    for (int expert = 0; expert < trace.experts; ++expert) {
      if (counts[expert] > 0) own[expert] = is_optimal ? next_use(visit, expert) : -visit;
    }
  }
  return share_of(decoding);
}

}  // namespace

int main() {
  const Trace trace = read_trace();
  fmt::print("| Resident | LRU | Turing | Optimum |\n|---|---|---|---|\n");
  for (const int eighths : {1, 2, 4, 6}) {
    const int slots = trace.layers * trace.experts * eighths / 8;
    fmt::print("| {}% | {:.1f}% | {:.1f}% | {:.1f}% |\n", 12.5 * eighths,
               100 * replay_plain(trace, slots, false), 100 * replay_ours(trace, slots),
               100 * replay_plain(trace, slots, true));
  }
}
