#include "compute/cpu/attention.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace turing::cpu {
namespace {

constexpr size_t kPartialFloats = 8 << 20;

}  // namespace

std::unique_ptr<KvPages> Attention::allocate_pages(KvShape shape) {
  if (shape.head_width > kMaxHeadWidth)
    fail("heads are {} wide; the limit is {}", shape.head_width, kMaxHeadWidth);
  return std::make_unique<HalfPages>(shape);
}

void Attention::copy_page(KvPages& cache, int from, int to) {
  const auto& pages = static_cast<const HalfPages&>(cache);
  for (int head = 0; head < pages.shape.heads; ++head) {
    std::copy_n(pages.keys(head, from), kPageTokens * pages.shape.head_width, pages.keys(head, to));
    std::copy_n(pages.values(head, from), kPageTokens * pages.value_width, pages.values(head, to));
  }
}

void Attention::reserve(const StepLimits& limits) {
  runs_.reserve(limits.rows);
  partials_ = VirtualMemory(kPartialFloats * sizeof(float));
}

void Attention::store(KvPages& cache, Rows keys, Rows values, const Batch& batch) {
  const auto& pages = static_cast<const HalfPages&>(cache);
  const int width = pages.shape.head_width;
  workers_.for_each_row(keys.count, keys.width, [&](int row, int) {
    const size_t slot = batch.slots[row];
    for (int head = 0; head < pages.shape.heads; ++head) {
      workers_.kernels.to_halves(pages.value_row(head, slot), values.row(row) + head * width, width);
      Half key[kMaxHeadWidth];
      workers_.kernels.to_halves(key, keys.row(row) + head * width, width);
      Half* column = pages.key_column(head, slot);
      for (int i = 0; i < width; ++i) column[i * kPageTokens] = key[i];
    }
  });
}

void Attention::graft(KvPages& cache, std::span<const Graft> grafts) {
  const auto& pages = static_cast<const HalfPages&>(cache);
  const size_t width = pages.value_width;
  for (int head = 0; head < pages.shape.heads; ++head) {
    for (const auto [from, to, count] : grafts) {
      std::copy_n(pages.value_row(head, from), count * width, pages.value_row(head, to));
      const Half* source = pages.key_column(head, from);
      Half* target = pages.key_column(head, to);
      for (int i = 0; i < pages.shape.head_width; ++i)
        std::copy_n(source + i * kPageTokens, count, target + i * kPageTokens);
    }
  }
}

void Attention::attend(const AttendJob& job) {
  cut_runs(job);
  const int tasks = static_cast<int>(runs_.size()) * job.args.cache.shape.heads;
  if (tasks < 4 * workers_.pool.size() && attend_by_piece(job, tasks)) return;
  workers_.pool.run(tasks, [&](int task, int) {
    alignas(64) float memory[Partial::floats(kBundleQueries, kMaxHeadWidth)];
    Bundle bundle = bundle_of(job, task);
    bundle.gather_queries();
    bundle.combine([&](int piece) {
      bundle.attend(workers_.kernels, piece, bundle.partial_in(memory));
      return bundle.partial_in(memory);
    });
  });
}

// A row that skips pages has chosen its own.
void Attention::cut_runs(const AttendJob& job) {
  const int group = job.group();
  runs_.clear();
  for (const auto [first_row, row_count, first_page] : job.batch.sequences) {
    for (int row = first_row, end = 0; row < first_row + row_count; row = end) {
      end = row + 1;
      while (end < first_row + row_count && job.choice.skipped(job.batch.positions[end]) == 0) ++end;
      for (int first = row * group; first < end * group; first += kBundleQueries)
        runs_.push_back({first, std::min(kBundleQueries, end * group - first), first_page});
    }
  }
}

// The latest rows see the most keys, so they go first.
Bundle Attention::bundle_of(const AttendJob& job, int task) const {
  const auto runs = static_cast<int>(runs_.size());
  return {job, runs_[runs - 1 - task % runs], task / runs};
}

// Too few bundles to go round: threads take pieces instead, and the same fold joins them afterwards. Returns
// false, having done nothing, where that would not help or there is no room.
bool Attention::attend_by_piece(const AttendJob& job, int tasks) {
  int pieces = 0, queries = 0;
  for (const QueryRun& run : runs_) {
    pieces = std::max(pieces, Bundle(job, run, 0).pieces());
    queries = std::max(queries, run.count);
  }
  const size_t slot_floats =
      round_up(Partial::floats(queries, static_cast<const HalfPages&>(job.args.cache).value_width), 16);
  if (pieces == 1 || slot_floats * tasks * pieces > kPartialFloats) return false;
  const auto slot = [&](int task, int piece) {
    return partials_.as<float>() + (task * pieces + piece) * slot_floats;
  };
  // Neighbouring pieces go to one thread, since each fetches the next one's pages.
  const int stride = divide_up(tasks * pieces, 8 * workers_.pool.size()), shares = divide_up(pieces, stride);
  workers_.pool.run(tasks * shares, [&](int share, int) {
    const int task = share / shares, first = share % shares * stride;
    Bundle bundle = bundle_of(job, task);
    bundle.gather_queries();
    for (int piece = first; piece < std::min(first + stride, bundle.pieces()); ++piece)
      bundle.attend(workers_.kernels, piece, bundle.partial_in(slot(task, piece)));
  });
  workers_.pool.run(tasks, [&](int task, int) {
    const Bundle bundle = bundle_of(job, task);
    bundle.combine([&](int piece) { return bundle.partial_in(slot(task, piece)); });
  });
  return true;
}

}  // namespace turing::cpu
