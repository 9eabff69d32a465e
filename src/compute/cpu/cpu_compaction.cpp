#include "compute/cpu/cpu_compaction.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "compute/cpu/bundle.hpp"

namespace turing::cpu {
namespace {

constexpr int kChangedRows = 32;  // that one task takes through a matrix

class CpuCompaction final : public Compaction {
 public:
  CpuCompaction(Workers& workers, Attention& attention) : workers_(workers), attention_(attention) {}

  std::unique_ptr<CompactPages> allocate_pages(const CompactShape& shape, int context) override {
    const int ratings = shape.has_summaries ? (1 + 2 * kRatedQueries) * divide_up(context, kPageTokens) : 0;
    if (const int floats = std::max(ratings, 2 * kPageTokens * shape.kv.head_width); floats > room_floats_) {
      room_floats_ = round_up(floats, 16);
      rooms_ = VirtualMemory(sizeof(float) * room_floats_ * workers_.pool.size());
    }
    return std::make_unique<HostCompactPages>(shape);
  }

  void copy_page(CompactPages& pages, int from, int to) override {
    static_cast<const HostCompactPages&>(pages).copy(from, to);
  }

  void change_basis(std::span<const BasisChange> changes, int width) override {
    int most = 0;
    for (const BasisChange& change : changes) most = std::max(most, change.count);
    const int rows = changes[0].rows.count, runs = divide_up(rows, kChangedRows);
    workers_.pool.run(runs * most, [&](int task, int) {
      const int first = task / most * kChangedRows, count = std::min(kChangedRows, rows - first);
      const size_t index = task % most;
      for (const auto& [all, matrices, offsets, shares] : changes) {
        if (task % most >= shares) continue;
        const int heads = all.width / width / shares;
        float* own = all.row(first) + index * heads * width;
        const auto change = [&, matrix = matrices + index * width * width, offset = offsets + index * width](
                                float* start, size_t stride, int number) {
          workers_.kernels.compact.change_basis(start, stride, number, matrix, offset, width);
        };
        if (count == 1) change(own, width, heads);
        for (int head = 0; count > 1 && head < heads; ++head) change(own + head * width, all.width, count);
      }
    });
  }

  void close_pages(CompactPages& pages, const KvPages& exact, const Batch& batch) override {
    const auto is_last = [](int position) { return position % kPageTokens == kPageTokens - 1; };
    if (std::ranges::none_of(batch.positions, is_last)) return;
    const auto& source = static_cast<const HalfPages&>(exact);
    const int heads = exact.shape.heads, width = exact.shape.head_width, size = kPageTokens * width;
    workers_.pool.run(batch.rows() * heads, [&](int task, int thread) {
      const int row = task / heads, head = task % heads;
      if (!is_last(batch.positions[row])) return;
      const size_t first_slot = pages.shape.exact_slots(batch)[row] + 1 - kPageTokens;
      const std::span keys(room(thread), size), values(room(thread) + size, size);
      for (int token = 0; token < kPageTokens; ++token) {
        const Half* key = source.key_column(head, first_slot + token);
        const Half* value = source.value_row(head, first_slot + token);
        for (int i = 0; i < width; ++i) {
          keys[token * width + i] = to_float(key[i * kPageTokens]);
          values[token * width + i] = to_float(value[i]);
        }
      }
      static_cast<const HostCompactPages&>(pages).close(batch.slots[row] / kPageTokens, head, keys, values);
    });
  }

  void choose(const ChooseArgs& args, const Batch& batch) override {
    const PageChoice& choice = args.choice;
    if (choice.skipped(std::ranges::max(batch.positions)) == 0) return;
    // A head's rows are neighbours, so that its summaries stay in the cache.
    workers_.pool.run(choice.heads * batch.rows(), [&](int task, int thread) {
      const int head = task / batch.rows(), row = task % batch.rows();
      if (choice.skipped(batch.positions[row]) > 0) choose_for(args, batch, row, head, room(thread));
    });
  }

  void attend(const AttendArgs& args, const CompactPages& pages, const PageChoice& choice,
              const Batch& batch) override {
    const auto& own = static_cast<const HostCompactPages&>(pages);
    attention_.attend({args, batch, own.shape.has_codes() ? &own : nullptr, choice});
  }

 private:
  void choose_for(const ChooseArgs& args, const Batch& batch, int row, int head, float* room) const {
    const PageChoice& choice = args.choice;
    const int width = args.pages.shape.kv.head_width, group = args.pages.shape.group;
    const int count = choice.count() + choice.skipped(batch.positions[row]);
    const auto sequence = std::ranges::upper_bound(batch.sequences, row, {}, &SequenceRows::first_row) - 1;
    const std::span ratings(room, count), spare(room + count, count);
    const float* queries = args.queries.row(row) + head * group * width;
    alignas(64) float means[2 * kMaxHeadWidth];
    std::ranges::fill(ratings, 0);
    std::fill_n(means, 2 * width, 0);
    for (int first = 0; first < group; first += kRatedQueries) {
      rate({.summaries = static_cast<const HostCompactPages&>(args.pages).summaries(head).first,
            .pages = &batch.pages[sequence->first_page + 1],
            .page_count = count,
            .head_width = width,
            .count = std::min(group - first, kRatedQueries),
            .queries = queries + first * width,
            .cap = args.cap,
            .room = spare.data(),
            .ratings = ratings.data(),
            .means = first == 0 ? means : nullptr},
           args.scale);
    }
    keep_best({choice.chosen.row(row) + head * choice.count(), static_cast<size_t>(choice.count())}, ratings,
              spare);

    for (float& sum : std::span(means, 2 * width)) sum /= static_cast<float>(count);
    float* scores = std::copy_n(means + width, width, choice.rest_of(row, head));
    for (int query = 0; query < group; ++query)
      scores[query] = std::transform_reduce(means, means + width, queries + query * width, 0.0F);
    workers_.kernels.scale(scores, scores, group, {args.scale, args.cap}, Write::kReplace);
    const float copies = std::log(static_cast<float>((count - choice.count()) * kPageTokens));
    for (float& score : std::span(scores, group)) score += copies;
  }

  // Scales and rounds the task's queries first.
  void rate(RatingTask task, float scale) const {
    const int width = task.head_width;
    uint8_t bits[kMaxHeadWidth / codes::kBandWidth];
    std::ranges::fill(bits, codes::kSummaryBits);
    alignas(64) float scaled[kRatedQueries * kMaxHeadWidth];
    RoundedQuery rounded[kRatedQueries];
    for (int i = 0; i < task.count * width; ++i) scaled[i] = task.queries[i] * scale;
    for (int i = 0; i < task.count; ++i)
      round_query(rounded[i], scaled + i * width, std::span(bits).first(width / codes::kBandWidth));
    task.queries = scaled;
    task.rounded = rounded;
    workers_.kernels.compact.rate(task);
  }

  // The ratings are of the pages from the second on.
  static void keep_best(std::span<float> chosen, std::span<float> ratings, std::span<float> spare) {
    for (float& rating : ratings) rating = rating > 0 ? rating : 0;  // a NaN has no order
    std::ranges::copy(ratings, spare.begin());
    const auto least = spare.begin() + std::ssize(chosen) - 1;
    std::ranges::nth_element(spare, least, std::greater());
    auto ties = std::count(spare.begin(), least + 1, *least);
    for (auto next = chosen.begin(); const float& rating : ratings) {
      if (rating > *least || (rating == *least && ties-- > 0))
        *next++ = static_cast<float>(&rating - ratings.data() + 1);
    }
  }

  float* room(int thread) const { return rooms_.as<float>() + static_cast<size_t>(thread) * room_floats_; }

  Workers& workers_;
  Attention& attention_;
  int room_floats_ = 0;
  VirtualMemory rooms_;  // one for each thread
};

}  // namespace

std::unique_ptr<Compaction> make_cpu_compaction(Workers& workers, Attention& attention) {
  return std::make_unique<CpuCompaction>(workers, attention);
}

}  // namespace turing::cpu
