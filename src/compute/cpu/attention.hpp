#pragma once

#include <memory>
#include <vector>

#include "base/platform.hpp"
#include "compute/batch.hpp"
#include "compute/cpu/workers.hpp"

namespace turing::cpu {

inline constexpr int kMaxHeadWidth = 512;

// The paged cache of keys and values, and flash attention over it.
class Attention {
 public:
  explicit Attention(Workers& workers) : workers_(workers) {}

  static std::unique_ptr<KvPages> allocate_pages(KvShape shape);
  static void copy_page(KvPages& cache, int from, int to);
  void reserve(const StepLimits& limits);

  void store(KvPages& cache, Rows keys, Rows values, const Batch& batch);
  static void graft(KvPages& cache, std::span<const Graft> grafts);
  void attend(const AttendArgs& args, const Batch& batch);

 private:
  void attend_by_segment(const AttendArgs& args, const Batch& batch, int segments, size_t slot_floats);

  Workers& workers_;
  std::vector<int> first_bundles_;  // of each sequence, and one past the last
  VirtualMemory partials_;          // each segment's result, when segments go to different threads
};

}  // namespace turing::cpu
