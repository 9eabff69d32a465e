#include "compute/cpu/entry_attention.hpp"

#include <cfloat>
#include <cmath>
#include <functional>

#include "base/error.hpp"
#include "compute/host_entries.hpp"

namespace turing::cpu {
namespace {

constexpr size_t kEntryPartialFloats = 2 << 20;
constexpr int kTasksEach = 4;  // that keep threads evenly busy
constexpr int kSelectedRows = 16;
constexpr int kScoredEntries = 8 * kSegmentEntries;  // by one task

// out[feature, lane] = heads[lane, feature] * scale, with zeros in the lanes past `count`.
void into_lanes(float* out, int lanes, const float* heads, int count, int width, float scale) {
  for (int i = 0; i < width; ++i) {
    for (int lane = 0; lane < lanes; ++lane) *out++ = lane < count ? heads[lane * width + i] * scale : 0;
  }
}

// `spare` is as long as `scores`, of which there are more than the budget.
void choose_best(float* chosen, int budget, std::span<float> scores, float* spare) {
  std::ranges::replace_if(
      scores, [](float score) { return std::isnan(score); }, 0);
  std::ranges::copy(scores, spare);
  std::nth_element(spare, spare + budget - 1, spare + scores.size(), std::greater());
  const float least = spare[budget - 1];
  auto ties = std::count(spare, spare + budget, least);
  for (size_t entry = 0; entry < scores.size(); ++entry) {
    if (scores[entry] > least || (scores[entry] == least && ties-- > 0))
      *chosen++ = static_cast<float>(entry);
  }
}

int seen_by(const SeenEntries& source, int position) {
  return source.cache != nullptr ? source.sight.count(source.cache->shape.count_at(position)) : 0;
}

int segments_at(const AttendEntriesArgs& args, int position) {
  return divide_up(seen_by(args.sources[0], position) + seen_by(args.sources[1], position), kSegmentEntries);
}

}  // namespace

struct EntryAttention::Room {
  static constexpr int kPartial = (kPartialRows + kMaxEntryWidth) * kMaxBundleHeads;

  float queries[kMaxIndexHeads * kMaxEntryWidth];
  float weights[kMaxIndexHeads];
  float widened[kSegmentEntries * (kMaxEntryWidth + kWidenedGap)];
  float partial[kPartial];
  float total[kPartial];
  const Half* entries[kSegmentEntries];
};

// Some heads of one row.
class EntryAttention::Bundle {
 public:
  // The latest rows see the most entries, so they go first.
  Bundle(const AttendEntriesArgs& args, const Batch& batch, const LatentKernels& kernels, int index)
      : args_(args), batch_(batch), kernels_(kernels) {
    const int in_row = divide_up(args.heads(), lanes_);
    row_ = args.output.count - 1 - index / in_row;
    first_ = index % in_row * lanes_;
    count_ = std::min(lanes_, args.heads() - first_);
  }

  int segments() const { return segments_at(args_, batch_.positions[row_]); }

  void gather_queries(Room& room) const {
    const int width = args_.entry_width();
    into_lanes(room.queries, lanes_, args_.queries.row(row_) + first_ * width, count_, width, args_.scale);
  }

  void start(float* total) const {
    std::fill_n(total, (kPartialRows + value_width_) * lanes_, 0.0F);
    for (int lane = 0; lane < count_; ++lane) {
      total[lane] = args_.sinks != nullptr ? args_.sinks[first_ + lane] : -FLT_MAX;
      total[lanes_ + lane] = args_.sinks != nullptr ? 1 : 0;
    }
  }

  void attend(float* partial, int segment, Room& room) const {
    const int position = batch_.positions[row_];
    int count = 0, skipped = segment * kSegmentEntries;
    for (const SeenEntries& source : args_.sources) {
      if (source.cache == nullptr) continue;
      const HostEntries::Sequence entries(*source.cache, batch_, row_);
      const int ended = source.cache->shape.count_at(position), seen = source.sight.count(ended);
      for (int index = skipped; index < seen && count < kSegmentEntries; ++index)
        room.entries[count++] = entries[source.sight.entry(row_, ended, index)];
      skipped = std::max(0, skipped - seen);
    }
    kernels_.attend(partial, {room.entries, count, args_.entry_width(), room.widened}, room.queries,
                    value_width_);
  }

  void fold(float* total, const float* partial) const { kernels_.fold(total, partial, value_width_); }

  void finish(const float* total) const {
    float* out = args_.output.row(row_) + first_ * value_width_;
    for (int lane = 0; lane < count_; ++lane) {
      const float inverse = 1 / total[lanes_ + lane];
      for (int i = 0; i < value_width_; ++i) *out++ = total[(kPartialRows + i) * lanes_ + lane] * inverse;
    }
  }

 private:
  const AttendEntriesArgs& args_;
  const Batch& batch_;
  const LatentKernels& kernels_;
  const int lanes_ = kernels_.bundle;
  const int value_width_ = args_.value_width();
  int row_;
  int first_;
  int count_;
};

EntryAttention::EntryAttention(Workers& workers, const LatentKernels& kernels)
    : workers_(workers),
      kernels_(kernels),
      rooms_(workers.pool.size() * sizeof(Room)),
      partials_(kEntryPartialFloats * sizeof(float)) {}

void EntryAttention::attend(const AttendEntriesArgs& args, const Batch& batch) {
  invariant(args.entry_width() <= kMaxEntryWidth, "entries are within the limit");
  const int bundles = args.output.count * divide_up(args.heads(), kernels_.bundle);
  if (bundles < kTasksEach * workers_.pool.size() &&
      size_t{4} * bundles * Room::kPartial <= kEntryPartialFloats) {
    int segments = 0;
    for (const int position : batch.positions) segments = std::max(segments, segments_at(args, position));
    if (segments > 1) return attend_by_segment(args, batch, bundles, segments);
  }
  workers_.pool.run(bundles, [&](int task, int thread) {
    Room& room = rooms_.as<Room>()[thread];
    const Bundle bundle(args, batch, kernels_, task);
    bundle.gather_queries(room);
    bundle.start(room.total);
    for (int segment = 0; segment < bundle.segments(); ++segment) {
      bundle.attend(room.partial, segment, room);
      bundle.fold(room.total, room.partial);
    }
    bundle.finish(room.total);
  });
}

// Too few bundles to go round: threads take segments instead, a wave at a time, and the
// same fold joins them.
void EntryAttention::attend_by_segment(const AttendEntriesArgs& args, const Batch& batch, int bundles,
                                       int segments) {
  const size_t floats = (kPartialRows + args.value_width()) * kernels_.bundle;
  const int wave = std::min({segments, divide_up(kTasksEach * workers_.pool.size(), bundles),
                             static_cast<int>(kEntryPartialFloats / floats / bundles) - 1});
  // A bundle's total follows its wave of partials.
  const auto slot = [&](int task, int index) {
    return partials_.as<float>() + (task * (wave + 1) + index) * floats;
  };
  for (int first = 0; first < segments; first += wave) {
    workers_.pool.run(bundles * wave, [&](int piece, int thread) {
      const int task = piece % bundles, index = piece / bundles;
      const Bundle bundle(args, batch, kernels_, task);
      if (first + index >= bundle.segments()) return;
      Room& room = rooms_.as<Room>()[thread];
      bundle.gather_queries(room);
      bundle.attend(slot(task, index), first + index, room);
    });
    workers_.pool.run(bundles, [&](int task, int) {
      const Bundle bundle(args, batch, kernels_, task);
      float* total = slot(task, wave);
      if (first == 0) bundle.start(total);
      for (int index = 0; index < std::min(wave, bundle.segments() - first); ++index)
        bundle.fold(total, slot(task, index));
      if (first + wave >= segments) bundle.finish(total);
    });
  }
}

void EntryAttention::reserve_selection(int entries) {
  if (static_cast<size_t>(entries) <= most_candidates_) return;
  most_candidates_ = entries;
  scores_ = VirtualMemory(2 * kSelectedRows * most_candidates_ * sizeof(float));
}

void EntryAttention::select(const SelectArgs& args, const Batch& batch) {
  invariant(args.keys.shape.width <= kMaxEntryWidth && args.weights.width <= kMaxIndexHeads,
            "index heads are within the limits");
  const int budget = args.chosen.width;
  for (int first_row = 0; first_row < args.chosen.count; first_row += kSelectedRows) {
    const int rows = std::min(kSelectedRows, args.chosen.count - first_row);
    const auto candidates = [&](int i) { return args.keys.shape.count_at(batch.positions[first_row + i]); };
    const auto scores = [&](int i) { return scores_.as<float>() + 2 * i * most_candidates_; };
    int most = 0;
    for (int i = 0; i < rows; ++i) most = std::max(most, candidates(i));
    invariant(static_cast<size_t>(most) <= most_candidates_, "a selection was reserved");

    workers_.pool.run(rows * divide_up(most, kScoredEntries), [&](int task, int thread) {
      const int i = task % rows, first = task / rows * kScoredEntries;
      if (candidates(i) <= std::max(budget, first)) return;
      score(scores(i), args, batch, first_row + i, first, std::min(candidates(i), first + kScoredEntries),
            rooms_.as<Room>()[thread]);
    });
    workers_.pool.run(rows, [&](int i, int) {
      float* chosen = args.chosen.row(first_row + i);
      const int count = candidates(i);
      if (count > budget) return choose_best(chosen, budget, std::span(scores(i), count), scores(i) + count);
      for (int entry = 0; entry < count; ++entry) chosen[entry] = static_cast<float>(entry);
    });
  }
}

void EntryAttention::score(float* scores, const SelectArgs& args, const Batch& batch, int row, int first,
                           int end, Room& room) {
  const int width = args.keys.shape.width, heads = args.weights.width, lanes = kernels_.bundle;
  for (int head = 0; head < heads; head += lanes) {
    into_lanes(room.queries + head * width, lanes, args.queries.row(row) + head * width, heads - head, width,
               1);
    into_lanes(room.weights + head, lanes, args.weights.row(row) + head, heads - head, 1, 1);
  }
  const HostEntries::Sequence keys(args.keys, batch, row);
  for (; first < end; first += kSegmentEntries) {
    const int count = std::min(kSegmentEntries, end - first);
    for (int i = 0; i < count; ++i) room.entries[i] = keys[first + i];
    kernels_.score(scores + first, {room.entries, count, width, room.widened}, room.queries, room.weights,
                   divide_up(heads, lanes));
  }
}

}  // namespace turing::cpu
