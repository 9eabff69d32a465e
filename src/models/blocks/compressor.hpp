#pragma once

#include <optional>

#include "models/blocks/entry_block.hpp"

namespace turing {

// Pools each chunk of positions into one entry. What an unfinished chunk has so far is cached for each
// position, so that a sequence can resume anywhere.
class Compressor {
 public:
  struct Parts {
    Linear values;
    Linear gates;
    const float* bias;  // these three as in PoolArgs
    int span;
    bool overlaps = false;
    bool slides = true;               // whether its members are let go with the windowed pages
    std::optional<Norm> member_norm;  // of each position's values
    std::optional<Norm> entry_norm;   // of what is pooled,
    std::optional<Turning> turning;   // which is then turned as its chunk's first position is
  };

  Compressor(const Parts& parts, EntryBlock& owner);

  int scratch_width() const;
  int64_t row_weights() const { return 2 * parts_.values.matrix->size(); }
  EntryCache& entries() const { return entries_; }

  void add(const NormedRows& input, Backend& backend, const Batch& batch, Scratch scratch) const;

 private:
  Parts parts_;
  EntryCache& members_;
  EntryCache& entries_;
};

inline constexpr int kMaxBudget = 1 << 16;

// Chooses, for each row, the chunks that are worth attending to: by small heads, against keys of its own.
class Indexer {
 public:
  struct Parts {
    Compressor::Parts keys;  // whose turning serves the queries too
    Linear query;
    Linear weights;  // has a row for each head
    int budget;      // of chunks
  };

  Indexer(const Parts& parts, EntryBlock& owner);

  int scratch_width() const;
  int64_t row_weights() const;
  void reserve_rows(Backend& backend, int rows);

  // Stores the rows' keys, as `choose` does.
  void remember(const NormedRows& input, Backend& backend, const Batch& batch, Scratch scratch) const {
    keys_.add(input, backend, batch, scratch);
  }
  void choose(const NormedRows& input, Rows query_input, Backend& backend, const Batch& batch,
              Scratch scratch) const;
  // What it chose for the rows of this step.
  Rows chosen(int rows) const { return {chosen_->data(), rows, parts_.budget}; }
  int span() const { return parts_.keys.span; }

 private:
  Parts parts_;
  Compressor keys_;
  std::unique_ptr<Buffer> chosen_;
};

}  // namespace turing
