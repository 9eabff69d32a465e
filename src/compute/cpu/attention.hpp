#pragma once

#include <memory>
#include <vector>

#include "base/platform.hpp"
#include "compute/cpu/bundle.hpp"
#include "compute/cpu/workers.hpp"

namespace turing::cpu {

// The paged cache of keys and values, and flash attention over it.
class Attention {
 public:
  explicit Attention(Workers& workers) : workers_(workers) {}

  static std::unique_ptr<KvPages> allocate_pages(KvShape shape);
  static void copy_page(KvPages& cache, int from, int to);
  void reserve(const StepLimits& limits);

  void store(KvPages& cache, Rows keys, Rows values, const Batch& batch);
  static void graft(KvPages& cache, std::span<const Graft> grafts);
  void attend(const AttendJob& job);

 private:
  void cut_runs(const AttendJob& job);
  Bundle bundle_of(const AttendJob& job, int task) const;
  bool attend_by_piece(const AttendJob& job, int tasks);

  Workers& workers_;
  std::vector<QueryRun> runs_;
  VirtualMemory partials_;  // each piece's result, when pieces go to different threads
};

}  // namespace turing::cpu
