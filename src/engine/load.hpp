#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <limits>

#include "compute/expert_usage.hpp"

namespace turing {

struct SchedulerOptions {
  int max_queue = 256;              // submissions that may wait in an `EngineThread`
  double inter_token_seconds = 0;   // the interactive lane's target; 0 derives it from measured steps
  int expected_reply_tokens = 256;  // admission leaves room for each request to grow by this many
  // The prefix cache keeps this many pages, or as many as requests have held at once if that is more.
  int cached_pages = std::numeric_limits<int>::max();
  int cached_states = std::numeric_limits<int>::max();  // likewise, snapshots of recurrent state
  // Hears, during a step, that so many cached pages had changed in memory and were dropped.
  std::function<void(size_t pages)> on_damage = [](size_t) {};
};

struct EngineLoad {
  std::array<int, 3> running{};  // requests, by `Lane`
  std::array<int, 3> waiting{};
  int pages = 0;
  int held_pages = 0;    // by requests
  int cached_pages = 0;  // by the prefix cache alone, which gives them up when they are needed
  int64_t preemptions = 0;
  int64_t damaged_pages = 0;  // that failed their checksums
  int64_t encoded_tiles = 0;
  // Where the two share their memory; else zeros.
  int64_t page_bytes = 0;
  ExpertUsage experts;
};

}  // namespace turing
