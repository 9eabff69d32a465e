#pragma once

#include "models/blocks/compressor.hpp"

namespace turing {

// Attention to a window of the latest positions, and to a summary of each chunk before. An entry is both key
// and value for all heads, so what a head attended to is turned back afterwards.
class CompressedAttention final : public EntryBlock {
 public:
  struct Parts {
    Norm norm;
    Linear query_down;
    Norm query_norm;
    Linear query;
    Norm head_norm;
    Linear entry;
    Norm entry_norm;
    Turning turning;
    int window;
    const float* sinks;
    std::optional<Compressor::Parts> compressor;
    std::optional<Indexer::Parts> indexer;  // without one, a row sees every summary
    const Matrix* output_down;              // with a group for each run of heads
    int groups;
    Linear output;
  };

  explicit CompressedAttention(const Parts& parts);

  int scratch_width() const override;
  int64_t row_weights() const override;
  void reserve_rows(Backend& backend, int rows) override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  // The queries' latents come from the same product.
  void store(Rows query_latents, const NormedRows& input, Backend& backend, const Batch& batch,
             Scratch scratch) const;

  Parts parts_;
  EntryCache& latest_;
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
};

}  // namespace turing
