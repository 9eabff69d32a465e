#include "compute/cpu/attention.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/error.hpp"

namespace turing::cpu {
namespace {

constexpr int kBundleQueries = 24;  // whole tiles in every instruction set
constexpr size_t kPartialFloats = 8 << 20;

// Each head has its pages to itself, so a sequence's neighbouring pages read as one stream.
class Pages final : public KvPages {
 public:
  using KvPages::KvPages;

  const int value_width = round_up(shape.head_width, kValueAlignment);

  Half* keys(int head) const { return keys_.as<Half>() + head * slots_ * shape.head_width; }
  Half* values(int head) const { return values_.as<Half>() + head * slots_ * value_width; }

  // A slot's first feature. The others follow a page's width apart.
  Half* key_column(int head, size_t slot) const {
    return keys(head) + slot / kPageTokens * shape.head_width * kPageTokens + slot % kPageTokens;
  }

  void lend(int first, int count) override {
    for (int head = 0; head < shape.heads; ++head) {
      const auto release = [&](const VirtualMemory& memory, int width) {
        const size_t page_bytes = sizeof(Half) * kPageTokens * width;
        memory.release((static_cast<size_t>(head) * shape.pages + first) * page_bytes, count * page_bytes);
      };
      release(keys_, shape.head_width);
      release(values_, value_width);
    }
  }

 private:
  size_t slots_ = static_cast<size_t>(shape.pages) * kPageTokens;
  VirtualMemory keys_{shape.heads * slots_ * shape.head_width * sizeof(Half)};
  VirtualMemory values_{shape.heads * slots_ * value_width * sizeof(Half)};
};

// Some queries' attention over some keys, in borrowed memory.
struct Partial {
  Partial(float* memory, int count, int width)
      : sums(memory), totals(reinterpret_cast<SoftmaxTotals*>(memory + count * width)) {}
  static constexpr size_t floats(int count, int width) { return count * (width + 2); }

  float* sums;
  SoftmaxTotals* totals;
};

// Queries of one sequence that read one key head: they run through its query heads, then its rows.
class Bundle {
 public:
  Bundle(const AttendArgs& args, const Batch& batch, std::span<const int> first_bundles, int task)
      : args_(args), cache_(static_cast<const Pages&>(args.cache)), group_(group_size(args)) {
    // The latest rows see the most keys, so they go first.
    const int bundle = first_bundles.back() - 1 - task % first_bundles.back();
    const auto index = std::ranges::upper_bound(first_bundles, bundle) - first_bundles.begin() - 1;
    const SequenceRows& sequence = batch.sequences[index];
    head_ = task / first_bundles.back();
    pages_ = &batch.pages[sequence.first_page];
    first_ = sequence.first_row * group_ + (bundle - first_bundles[index]) * kBundleQueries;
    const int last_row = sequence.first_row + sequence.row_count - 1;
    count_ = std::min(kBundleQueries, (last_row + 1) * group_ - first_);
    for (int i = 0; i < count_; ++i) {
      const int row = (first_ + i) / group_;
      visible_[i] = {args.window > 0 ? std::max(0, batch.positions[row] + 1 - args.window) : 0,
                     batch.last_seen()[row] + 1};
    }
  }

  static int group_size(const AttendArgs& args) {
    return args.queries.width / args.cache.shape.head_width / args.cache.shape.heads;
  }

  int first_segment() const { return visible_[0].begin / kSegmentTokens; }
  int end_segment() const { return divide_up(visible_[count_ - 1].end, kSegmentTokens); }
  Partial partial_in(float* memory) const { return {memory, count_, cache_.value_width}; }

  void gather_queries() {
    const int width = cache_.shape.head_width;
    for (int i = 0; i < count_; ++i) {
      const float* query = head_of(args_.queries, i);
      for (int j = 0; j < width; ++j) queries_[i * width + j] = query[j] * args_.scale;
    }
  }

  void attend(const Kernels& kernels, int segment, Partial out) const {
    kernels.attend({cache_.keys(head_), cache_.values(head_), pages_, cache_.shape.head_width,
                    cache_.value_width, segment, count_, queries_, visible_, out.totals, out.sums,
                    args_.cap});
  }

  // Folds the segments' results together in order, after any sink, and writes the output.
  void combine(FunctionRef<Partial(int segment)> result_of) const {
    alignas(64) float sums[kBundleQueries * kMaxHeadWidth];
    SoftmaxTotals totals[kBundleQueries];
    const int width = cache_.value_width;
    std::fill_n(sums, count_ * width, 0.0F);
    for (int i = 0; i < count_; ++i) {
      totals[i] =
          args_.sinks == nullptr ? SoftmaxTotals{-FLT_MAX, 0} : SoftmaxTotals{args_.sinks[query_head(i)], 1};
    }

    for (int segment = first_segment(); segment < end_segment(); ++segment) {
      const Partial next = result_of(segment);
      for (int i = 0; i < count_; ++i) {
        const float rise = next.totals[i].peak - totals[i].peak;
        const float shrink = std::abs(rise) > 80 ? 0 : std::exp(-std::abs(rise));
        const float kept = rise > 0 ? shrink : 1, added = rise > 0 ? 1 : shrink;
        totals[i] = {std::max(totals[i].peak, next.totals[i].peak),
                     totals[i].sum * kept + next.totals[i].sum * added};
        for (int j = i * width; j < (i + 1) * width; ++j) sums[j] = sums[j] * kept + next.sums[j] * added;
      }
    }
    for (int i = 0; i < count_; ++i) {
      float* out = head_of(args_.output, i);
      const float inverse = 1 / totals[i].sum;
      for (int j = 0; j < cache_.shape.head_width; ++j) out[j] = sums[i * width + j] * inverse;
    }
  }

 private:
  int query_head(int i) const { return head_ * group_ + (first_ + i) % group_; }
  float* head_of(Rows rows, int i) const {
    return rows.row((first_ + i) / group_) + query_head(i) * cache_.shape.head_width;
  }

  const AttendArgs& args_;
  const Pages& cache_;
  const int32_t* pages_;
  int group_;
  int head_;
  int first_;
  int count_;
  Visible visible_[kBundleQueries];
  float queries_[kBundleQueries * kMaxHeadWidth];
};

}  // namespace

std::unique_ptr<KvPages> Attention::allocate_pages(KvShape shape) {
  if (shape.head_width > kMaxHeadWidth)
    fail("heads are {} wide; the limit is {}", shape.head_width, kMaxHeadWidth);
  return std::make_unique<Pages>(shape);
}

void Attention::copy_page(KvPages& cache, int from, int to) {
  const auto& pages = static_cast<const Pages&>(cache);
  const auto copy = [&](Half* data, size_t size) { std::copy_n(data + from * size, size, data + to * size); };
  for (int head = 0; head < pages.shape.heads; ++head) {
    copy(pages.keys(head), kPageTokens * pages.shape.head_width);
    copy(pages.values(head), kPageTokens * pages.value_width);
  }
}

void Attention::reserve(const StepLimits& limits) {
  first_bundles_.reserve(limits.sequences + 1);
  partials_ = VirtualMemory(kPartialFloats * sizeof(float));
}

void Attention::store(KvPages& cache, Rows keys, Rows values, const Batch& batch) {
  const auto& pages = static_cast<const Pages&>(cache);
  const int width = pages.shape.head_width;
  workers_.for_each_row(keys.count, keys.width, [&](int row, int) {
    const size_t slot = batch.slots[row];
    for (int head = 0; head < pages.shape.heads; ++head) {
      workers_.kernels.to_halves(pages.values(head) + slot * pages.value_width,
                                 values.row(row) + head * width, width);
      Half key[kMaxHeadWidth];
      workers_.kernels.to_halves(key, keys.row(row) + head * width, width);
      Half* column = pages.key_column(head, slot);
      for (int i = 0; i < width; ++i) column[i * kPageTokens] = key[i];
    }
  });
}

void Attention::graft(KvPages& cache, std::span<const Graft> grafts) {
  const auto& pages = static_cast<const Pages&>(cache);
  const size_t width = pages.value_width;
  for (int head = 0; head < pages.shape.heads; ++head) {
    for (const auto [from, to, count] : grafts) {
      std::copy_n(pages.values(head) + from * width, count * width, pages.values(head) + to * width);
      const Half* source = pages.key_column(head, from);
      Half* target = pages.key_column(head, to);
      for (int i = 0; i < pages.shape.head_width; ++i)
        std::copy_n(source + i * kPageTokens, count, target + i * kPageTokens);
    }
  }
}

void Attention::attend(const AttendArgs& args, const Batch& batch) {
  int segments = 0, most_queries = 0;
  first_bundles_.assign(1, 0);
  for (const SequenceRows& sequence : batch.sequences) {
    const int queries = sequence.row_count * Bundle::group_size(args);
    first_bundles_.push_back(first_bundles_.back() + divide_up(queries, kBundleQueries));
    most_queries = std::max(most_queries, std::min(queries, kBundleQueries));
    segments = std::max(segments,
                        batch.last_seen()[sequence.first_row + sequence.row_count - 1] / kSegmentTokens + 1);
  }
  const int tasks = first_bundles_.back() * args.cache.shape.heads;

  const size_t slot_floats =
      round_up(Partial::floats(most_queries, static_cast<const Pages&>(args.cache).value_width), 16);
  if (segments > 1 && tasks < 4 * workers_.pool.size() && slot_floats * tasks * segments <= kPartialFloats) {
    return attend_by_segment(args, batch, segments, slot_floats);
  }
  workers_.pool.run(tasks, [&](int task, int) {
    alignas(64) float memory[Partial::floats(kBundleQueries, kMaxHeadWidth)];
    Bundle bundle(args, batch, first_bundles_, task);
    bundle.gather_queries();
    bundle.combine([&](int segment) {
      bundle.attend(workers_.kernels, segment, bundle.partial_in(memory));
      return bundle.partial_in(memory);
    });
  });
}

// Too few bundles to go round: threads take segments instead, and the same fold joins them afterwards.
void Attention::attend_by_segment(const AttendArgs& args, const Batch& batch, int segments,
                                  size_t slot_floats) {
  const int tasks = first_bundles_.back() * args.cache.shape.heads;
  const auto slot = [&](int task, int segment) {
    return partials_.as<float>() + (task * segments + segment) * slot_floats;
  };
  workers_.pool.run(tasks * segments, [&](int piece, int) {
    const int task = piece / segments, segment = piece % segments;
    Bundle bundle(args, batch, first_bundles_, task);
    if (segment < bundle.first_segment() || segment >= bundle.end_segment()) return;
    bundle.gather_queries();
    bundle.attend(workers_.kernels, segment, bundle.partial_in(slot(task, segment)));
  });
  workers_.pool.run(tasks, [&](int task, int) {
    const Bundle bundle(args, batch, first_bundles_, task);
    bundle.combine([&](int segment) { return bundle.partial_in(slot(task, segment)); });
  });
}

}  // namespace turing::cpu
