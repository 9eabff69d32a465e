#include "compute/reference/reference_compaction.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "compute/host_compact_pages.hpp"
#include "compute/reference/reference_math.hpp"
#include "compute/reference/reference_pages.hpp"

namespace turing {
namespace {

const HostCompactPages& own(const CompactPages& pages) { return static_cast<const HostCompactPages&>(pages); }

void for_each_head(const Batch& batch, int heads, FunctionRef<void(int row, int head, int first_page)> body) {
  for (const auto [first_row, row_count, first_page] : batch.sequences) {
    for (int index = 0; index < row_count * heads; ++index)
      body(first_row + index / heads, index % heads, first_page);
  }
}

double log_sum_exp(std::span<const double> scores) {
  const double peak = std::ranges::max(scores);
  double sum = 0;
  for (const double score : scores) sum += std::exp(score - peak);
  return peak + std::log(sum);
}

const Half* means_of(const std::byte* summary, int width) {
  return reinterpret_cast<const Half*>(summary + codes::means_offset(width));
}

// The score of one key that would weigh as much as all of the summary's.
double page_score(const float* query, const std::byte* summary, const ChooseArgs& args) {
  const int width = args.pages.shape.kv.head_width;
  std::vector<float> keys(kPageTokens * width);
  codes::decode(keys, summary, std::vector<uint8_t>(width / codes::kBandWidth, codes::kSummaryBits), false);
  double scores[kPageTokens]{};
  for (int i = 0; i < kPageTokens * width; ++i)
    scores[i / width] +=
        args.scale * query[i % width] * (double{keys[i]} + to_float(means_of(summary, width)[i % width]));
  for (double& score : scores) score = scale_and_cap(Scaling{1, args.cap}, score);
  return log_sum_exp(scores);
}

class ReferenceCompaction final : public Compaction {
 public:
  std::unique_ptr<CompactPages> allocate_pages(const CompactShape& shape, int) override {
    return std::make_unique<HostCompactPages>(shape);
  }

  void copy_page(CompactPages& pages, int from, int to) override { own(pages).copy(from, to); }

  void change_basis(std::span<const BasisChange> changes, int width) override {
    for (const BasisChange& change : changes) {
      const Rows heads = change.rows.split(width);
      const int row_heads = change.rows.width / width;
      for (int head = 0; head < heads.count; ++head) {
        const int index = head % row_heads / (row_heads / change.count);
        const std::vector<double> before(heads.row(head), heads.row(head + 1));
        for (int j = 0; j < width; ++j) {
          double sum = change.offsets[index * width + j];
          for (int i = 0; i < width; ++i) sum += before[i] * change.matrices[(index * width + i) * width + j];
          heads.row(head)[j] = sum;
        }
      }
    }
  }

  void close_pages(CompactPages& pages, const KvPages& exact, const Batch& batch) override {
    const auto& cache = static_cast<const FloatPages&>(exact);
    for_each_head(batch, cache.shape.heads, [&](int row, int head, int first_page) {
      const int end = batch.positions[row] + 1;
      if (end % kPageTokens != 0) return;
      std::vector<float> keys, values;
      for (int at = end - kPageTokens; at < end; ++at) {
        const size_t offset = cache.offset_of(&pages.shape.exact_pages(batch)[first_page], at, head);
        std::copy_n(cache.keys.data() + offset, cache.shape.head_width, std::back_inserter(keys));
        std::copy_n(cache.values.data() + offset, cache.shape.head_width, std::back_inserter(values));
      }
      own(pages).close(batch.slots[row] / kPageTokens, head, keys, values);
    });
  }

  void choose(const ChooseArgs& args, const Batch& batch) override {
    const PageChoice& choice = args.choice;
    const int width = args.pages.shape.kv.head_width, group = args.queries.width / width / choice.heads;
    for_each_head(batch, choice.heads, [&](int row, int head, int first_page) {
      const int count = choice.count() + choice.skipped(batch.positions[row]);
      if (count == choice.count()) return;
      const auto summary = [&](int i) {
        return own(args.pages).summaries(head).at(batch.pages[first_page + 1 + i]);
      };
      const auto query_of = [&](int index) { return args.queries.row(row) + (head * group + index) * width; };
      std::vector<double> ratings(count), scores(count);
      for (int query = 0; query < group; ++query) {
        for (int i = 0; i < count; ++i) scores[i] = page_score(query_of(query), summary(i), args);
        const double total = log_sum_exp(scores);
        for (int i = 0; i < count; ++i) ratings[i] += std::exp(scores[i] - total);
      }
      std::vector<int> pages(count);
      std::iota(pages.begin(), pages.end(), 1);
      std::ranges::stable_sort(pages, [&](int a, int b) { return ratings[a - 1] > ratings[b - 1]; });
      pages.resize(choice.count());
      std::ranges::sort(pages);
      std::ranges::copy(pages, choice.chosen.row(row) + head * choice.count());

      std::vector<double> means(2 * width);
      for (int i = 0; i < count; ++i) {
        for (int at = 0; at < 2 * width; ++at)
          means[at] += double{to_float(means_of(summary(i), width)[at])} / count;
      }
      float* rest = choice.rest_of(row, head);
      std::copy_n(&means[width], width, rest);
      for (int query = 0; query < group; ++query) {
        const double product = std::inner_product(&means[0], &means[width], query_of(query), 0.0);
        rest[width + query] = scale_and_cap(Scaling{args.scale, args.cap}, product) +
                              std::log((count - choice.count()) * kPageTokens);
      }
    });
  }

  void attend(const AttendArgs& args, const CompactPages& pages, const PageChoice& choice,
              const Batch& batch) override {
    const auto& cache = static_cast<const FloatPages&>(args.cache);
    const int width = cache.shape.head_width, group = args.queries.width / width / cache.shape.heads;
    for_each_head(batch, cache.shape.heads, [&](int row, int head, int first_page) {
      const int position = batch.positions[row], last = batch.last_seen()[row];
      std::list<std::vector<float>> decoded;
      const auto decode = [&](int page, bool is_value) {
        const int part = 2 * head + (is_value ? 1 : 0);
        codes::decode(decoded.emplace_back(kPageTokens * width),
                      own(pages).part(part).at(batch.pages[first_page + page]), pages.shape.bits_of(part),
                      is_value);
        return decoded.back().data();
      };
      const auto is_coded = [&](int at) {
        return pages.shape.has_codes() && at >= kExactTokens && at <= position - kExactTokens;
      };
      std::vector<SeenToken> tokens;
      for (int index = 0; index <= last / kPageTokens - choice.skipped(position); ++index) {
        const int page = choice.page(row, position, head, index), first = page * kPageTokens;
        const SeenToken coded =
            is_coded(first) ? SeenToken{decode(page, false), decode(page, true)} : SeenToken{};
        for (int at = first; at < first + kPageTokens && at <= last; ++at) {
          if (is_coded(at)) {
            tokens.push_back({coded.key + (at - first) * width, coded.value + (at - first) * width});
          } else {
            const size_t offset = cache.offset_of(&pages.shape.exact_pages(batch)[first_page], at, head);
            tokens.push_back({cache.keys.data() + offset, cache.values.data() + offset});
          }
        }
      }
      const float* rest = choice.skipped(position) > 0 ? choice.rest_of(row, head) : nullptr;
      if (rest != nullptr) tokens.push_back({nullptr, rest});
      for (int query = 0; query < group; ++query) {
        if (rest != nullptr) tokens.back().score = rest[width + query];
        attend_to(tokens, args, row, head * group + query);
      }
    });
  }
};

}  // namespace

std::unique_ptr<Compaction> make_reference_compaction() { return std::make_unique<ReferenceCompaction>(); }

}  // namespace turing
