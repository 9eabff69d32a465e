#pragma once

#include "runtime/memory_plan.hpp"

namespace turing {

// In bytes a second. The defaults are a desktop's: an RTX 4090, two channels of DDR5, PCIe 4 and an NVMe
// disk.
struct Bandwidths {
  double vram = 950e9;
  double ram = 70e9;
  double link = 24e9;
  double disk = 3e9;
};

// How fast the disk gives a model's experts. Absent when only their headers are here.
std::optional<double> measure_disk(const Checkpoint& checkpoint, const ModelInfo& info);

struct SpeedEstimate {
  double tokens_per_second;
  double hit_share;  // of the experts' look-ups
};

// Of one sequence that decodes in a short context, from the bytes that a token moves. docs/memory.md has the
// method and its error.
SpeedEstimate estimate_speed(const ModelInfo& info, const MemoryPlan& plan, const RuntimeOptions& options,
                             const Bandwidths& bandwidths);
// For people: "about 2.9 tokens/s".
std::string format_speed(const SpeedEstimate& estimate);

}  // namespace turing
