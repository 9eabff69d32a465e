#pragma once

#include <optional>

#include "memory/budget.hpp"
#include "models/host_share.hpp"
#include "runtime/options.hpp"

// What a model gets on a device, by arithmetic alone.
namespace turing {

// A model has others unloaded, or its experts cached, rather than settle for a shorter context.
inline constexpr int kRoomyContext = 8192;

struct MemoryPlan {
  Device device;
  MemoryDemand demand;
  int64_t free_bytes;  // within `RuntimeOptions::memory`
  CachePlan cache;
  std::optional<SharedBudget> shared;  // absent when all experts are resident
  int64_t bytes;                       // with full caches
  SchedulerOptions scheduling;
  int step_rows = kStepRows;  // on a GPU, more for cached experts and fewer for the same bits
  // The rest is a GPU's alone, and beside `bytes`.
  HostShare host_share;
  int64_t host_bytes;       // that share, and all experts where they are cached
  int64_t host_free_bytes;  // within `RuntimeOptions::host_memory`
};

// `options.device` is not `kAuto`. A GPU keeps the experts and the layers that it cannot hold in
// `host_bytes`. Throws `OutOfMemory`.
MemoryPlan plan_memory(const ModelInfo& info, const RuntimeOptions& options, int64_t free_bytes,
                       int64_t host_bytes);

// Whether that would succeed.
bool fits(const ModelInfo& info, const RuntimeOptions& options, int64_t free_bytes, int64_t host_bytes);

StepLimits step_limits(const ModelInfo& info, int sequences, const MemoryPlan& plan);

// Of one slot of the expert cache.
int64_t expert_slot_bytes(const ModelInfo& info, Device device);
// The keys and values of one sequence of this length.
int64_t cache_bytes(const ModelInfo& info, int context);
// The least `RuntimeOptions::memory` that loads all layers on one device with the other options; and with all
// experts resident.
int64_t least_bytes(const ModelInfo& info, const RuntimeOptions& options);
int64_t least_resident_bytes(const ModelInfo& info, const RuntimeOptions& options);
// The most that `RuntimeOptions::context` may be in the memory that `plan` had.
int longest_context(const ModelInfo& info, RuntimeOptions options, const MemoryPlan& plan);

}  // namespace turing
