#pragma once

#include <memory>
#include <vector>

#include "compute/batch.hpp"
#include "compute/operands.hpp"
#include "compute/page_codes.hpp"

namespace turing {

// A row of a coded cache sees this many of the first positions, and of the latest, as they are.
inline constexpr int kExactTokens = kPageTokens;
// Under a budget it always reads the first page, its own and the one before.
inline constexpr int kUnchosenPages = 3;

struct CompactShape {
  int bands() const { return kv.head_width / codes::kBandWidth; }
  bool has_codes() const { return !bits.empty(); }
  // `part` is twice the head for its keys, and one more for its values.
  std::span<const uint8_t> bits_of(int part) const {
    return std::span(bits).subspan(part * bands(), bands());
  }

  // Of one page, over all heads.
  int64_t code_bytes() const {
    int64_t bytes = 0;
    for (int part = 0; has_codes() && part < 2 * kv.heads; ++part) bytes += codes::part_bytes(bits_of(part));
    return bytes;
  }
  int64_t summary_bytes() const {
    return has_summaries ? int64_t{kv.heads} * codes::summary_bytes(kv.head_width) : 0;
  }

  // The exact pages beside codes are the windowed ones, where a step has any.
  bool is_beside_windows(const Batch& batch) const { return has_codes() && !batch.window_pages.empty(); }
  std::span<const int32_t> exact_slots(const Batch& batch) const {
    return is_beside_windows(batch) ? batch.window_slots : batch.slots;
  }
  std::span<const int32_t> exact_pages(const Batch& batch) const {
    return is_beside_windows(batch) ? batch.window_pages : batch.pages;
  }

  KvShape kv;                 // whose heads are whole bands wide
  std::vector<uint8_t> bits;  // [heads, 2, bands], each among `codes::kBits`; or empty
  bool has_summaries = false;
  int group = 1;  // query heads for each key head
};

// What one layer keeps of each page that is complete: its codes, its summary, or both. Any other page may
// hold anything.
class CompactPages : public Paged {
 public:
  explicit CompactPages(CompactShape shape) : shape(std::move(shape)) {}

  const CompactShape shape;
};

// Each head of `rows` becomes head * matrix + offset. Neighbouring heads share one when there are fewer.
struct BasisChange {
  Rows rows;
  const float* matrices;  // [count, head width, head width]
  const float* offsets;   // [count, head width]
  int count;
};

// The pages that each row reads, for each key head, and one token that stands for the rest.
struct PageChoice {
  constexpr int count() const { return chosen.width / heads; }
  // How many a row at this position leaves out.
  constexpr int skipped(int position) const {
    const int excess = position / kPageTokens + 1 - kUnchosenPages - count();
    return chosen.data != nullptr && excess > 0 ? excess : 0;
  }
  // Among its sequence's, the one that the row reads at `index`. They ascend.
  constexpr int page(int row, int position, int head, int index) const {
    if (index == 0 || skipped(position) == 0) return index;
    if (index > count()) return index + skipped(position);
    return static_cast<int>(
        chosen.data[static_cast<size_t>(row) * chosen.width + head * count() + index - 1]);
  }
  // That token's value, and then its score for each of the key head's queries.
  constexpr float* rest_of(int row, int head) const {
    return rest.data + static_cast<size_t>(row) * rest.width + head * (rest.width / heads);
  }

  Rows chosen;  // [rows, heads * count], unwritten for a row that skips none; without data, no row does
  Rows rest;    // [rows, heads * (head width + group)], likewise
  int heads = 1;
};

// Each query takes a softmax over the summaries' keys in the pages in question, and may be rounded to 8 bits
// for their codes. A page is rated by what a key head's queries together give it. The best pages win, and of
// equals the earlier. The rest's token has the mean key and the mean value of the pages in question, and
// counts once for each token of those that lose.
struct ChooseArgs {
  PageChoice choice;
  Rows queries;
  const CompactPages& pages;
  float scale;
  float cap = 0;  // as in `AttendArgs`
};

// A back end's operations for caches that are coded, or read only in part.
class Compaction {
 public:
  virtual ~Compaction() = default;

  // Loading. No sequence will be longer than `context`.
  virtual std::unique_ptr<CompactPages> allocate_pages(const CompactShape& shape, int context) = 0;

  // Enqueued between steps. The two pages differ.
  virtual void copy_page(CompactPages& pages, int from, int to) = 0;

  virtual void change_basis(std::span<const BasisChange> changes, int head_width) = 0;
  // For each row that takes its page's last slot, codes and summarises what `exact` holds of that page.
  virtual void close_pages(CompactPages& pages, const KvPages& exact, const Batch& batch) = 0;
  virtual void choose(const ChooseArgs& args, const Batch& batch) = 0;
  // As `Backend::attend` without a window, over the chosen pages and the rest's token. Where there are codes,
  // they stand for all but the `kExactTokens` at either end; against them, queries and weights may be rounded
  // to 8 bits.
  virtual void attend(const AttendArgs& args, const CompactPages& pages, const PageChoice& choice,
                      const Batch& batch) = 0;
};

}  // namespace turing
