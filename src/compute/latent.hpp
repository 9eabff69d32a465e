#pragma once

#include <memory>

#include "base/arithmetic.hpp"
#include "compute/batch.hpp"
#include "compute/operands.hpp"

namespace turing {

class Streams;

inline constexpr int kMaxEntryWidth = 1024;  // of those that are attended to or scored
inline constexpr int kMaxSpan = 256;
inline constexpr int kMaxIndexHeads = 256;
inline constexpr int kGroupRowMultiple = 32;
inline constexpr int kMaxGroupColumns = 1 << 15;

// Entry e of a sequence stands for the `span` positions from e * span on. It lies in the page of the last of
// them, and no earlier position sees it, so whoever shares or copies a prefix's pages has all of its entries.
struct EntryShape {
  int width;
  int span = 1;
  int pages = 0;
  PageKind kind = PageKind::kFull;

  constexpr int page_entries() const { return divide_up(kPageTokens, span); }
  constexpr int count_at(int position) const { return (position + 1) / span; }
  constexpr bool ends_at(int position) const { return (position + 1) % span == 0; }
  // Among the entries of all pages. `table` has its sequence's pages.
  constexpr size_t place_of(int entry, const int32_t* table) const {
    const int position = (entry + 1) * span - 1;
    return static_cast<size_t>(table[position / kPageTokens]) * page_entries() +
           position % kPageTokens / span;
  }
  const int32_t* tables_in(const Batch& batch) const {
    return (kind == PageKind::kFull ? batch.pages : batch.window_pages).data();
  }
};

// Rows of 16-bit floats that all heads share. One that a sequence has not written may hold anything.
class EntryPages : public Paged {
 public:
  explicit EntryPages(EntryShape shape) : shape(shape) {}

  const EntryShape shape;
};

// Which of the entries that have ended a row sees: all, the latest, or those that were chosen for it.
struct Sight {
  int window = 0;  // how many of the latest; 0 for all
  Rows chosen;     // from `select`, or without data
  int run = 1;     // neighbouring entries that one choice stands for. Those past the last whole run are seen.

  // Of `ended` entries, here and below.
  constexpr int count(int ended) const {
    if (chosen.data != nullptr) return in_runs(ended) + ended % run;
    return window > 0 && window < ended ? window : ended;
  }
  // The one at `index`, in ascending order.
  constexpr int entry(int row, int ended, int index) const {
    if (chosen.data == nullptr || index >= in_runs(ended)) return ended - count(ended) + index;
    const float choice = chosen.data[static_cast<size_t>(row) * chosen.width + index / run];
    return static_cast<int>(choice) * run + index % run;
  }
  constexpr int in_runs(int ended) const {
    return (ended / run < chosen.width ? ended / run : chosen.width) * run;
  }
};

struct SeenEntries {
  const EntryPages* cache = nullptr;  // null for none
  Sight sight;
};

// softmax(scale * q e^T) e, with one softmax over both kinds of entry. A row sees at least one entry.
struct AttendEntriesArgs {
  static constexpr int kSources = 2;

  Rows output;   // [rows, heads * value width], where a value is an entry's first features
  Rows queries;  // [rows, heads * entry width]
  SeenEntries sources[kSources];
  float scale;
  const float* sinks = nullptr;  // as in AttendArgs

  int entry_width() const { return sources[0].cache->shape.width; }
  int heads() const { return queries.width / entry_width(); }
  int value_width() const { return output.width / heads(); }
};

// An entry scores the sum over heads of weight * max(0, q . e). The best win, and of equals the earlier.
struct SelectArgs {
  Rows chosen;  // [rows, budget] their numbers, ascending; a row with fewer entries leaves the rest unwritten
  Rows queries;  // [rows, heads * entry width]
  Rows weights;  // [rows, heads]
  const EntryPages& keys;
};

// For a row that ends a chunk of `span` positions, each feature is the mean of the chunk's values, weighed by
// softmax(gate + bias). Other rows get zeros. With `overlaps`, values, gates and biases have two halves: the
// chunk before joins in through its first, and the row's own through its second.
struct PoolArgs {
  Rows output;
  const EntryPages& members;  // for each position, its values and then its gates
  const float* bias;          // [span, gates]
  int span;
  bool overlaps;

  constexpr int gate_count() const { return overlaps ? 2 * output.width : output.width; }
};

// As `Rotary`, but on the last features of each head.
struct Turning {
  Rotary rotary;  // not spatial
  bool pairs_are_neighbours = true;
  int lag = 0;  // taken from each row's position
  bool is_backwards = false;
};

// A back end's operations for attention whose heads share their keys and values.
class Latent {
 public:
  virtual ~Latent() = default;

  // Loading.
  virtual std::unique_ptr<EntryPages> allocate_pages(EntryShape shape) = 0;
  // Lets `select` choose among this many entries.
  virtual void reserve_selection(int entries) = 0;

  // Enqueued between steps. The two pages differ.
  virtual void copy_page(EntryPages& cache, int from, int to) = 0;

  // Each row at whose position an entry ends writes it: `front`, then `back`, which may have no width. Values
  // beyond a 16-bit float's range are clamped to it.
  virtual void store(EntryPages& cache, Rows front, Rows back, const Batch& batch) = 0;
  virtual void turn(Rows rows, int head_width, const Turning& turning, const Batch& batch) = 0;
  virtual void pool(const PoolArgs& args, const Batch& batch) = 0;
  virtual void select(const SelectArgs& args, const Batch& batch) = 0;
  virtual void attend(const AttendEntriesArgs& args, const Batch& batch) = 0;
  // Cuts the features of `input` and `output`, and the matrix's rows, into equal groups. A group's first
  // features are multiplied by its own rows, a multiple of kGroupRowMultiple, and the rest follow unchanged.
  virtual void multiply_groups(Rows output, Rows input, const Matrix& matrix, int groups) = 0;

  virtual Streams& streams() = 0;
};

}  // namespace turing
