#pragma once

#include <string>

#include "models/blocks/compressor.hpp"
#include "models/weights.hpp"

namespace turing {

// Multi-head latent attention. A position caches one latent, followed by one turned key for all heads. No
// head's keys or values are ever built: its query is mapped into the latent space, and what it attended to is
// mapped out of it.
class LatentAttention final : public EntryBlock {
 public:
  struct Bottleneck {
    Linear down;
    Norm norm;
  };

  struct Parts {
    Norm norm;
    int heads;
    std::optional<Bottleneck> query_latent;
    Linear query;  // whose heads end in their turned features
    Bottleneck latent;
    std::optional<Linear> turned_key;
    Turning turning;
    const Matrix* into_latent;    // a group for each head: the transpose of its map from latents to keys
    const Matrix* out_of_latent;  // likewise: its map from latents to values
    Linear output;
    float scale;
    // With either of these, a row sees only the chunks that are chosen for it, and its own unfinished one.
    std::optional<Indexer::Parts> indexer;
    const Indexer* earlier_indexer = nullptr;
  };

  explicit LatentAttention(const Parts& parts);

  const Indexer* indexer() const { return indexer_ ? &*indexer_ : parts_.earlier_indexer; }

  int scratch_width() const override;
  int64_t row_weights() const override;
  void reserve_rows(Backend& backend, int rows) override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;
  void remember(Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  int rank() const { return parts_.latent.down.matrix->rows; }
  int turned_width() const { return parts_.turned_key ? parts_.turned_key->matrix->rows : 0; }
  int wide_width() const;
  // The queries' latents, where they are wanted, come from the same product.
  void store(Rows query_latents, const NormedRows& input, Backend& backend, const Batch& batch,
             Scratch scratch) const;

  Parts parts_;
  EntryCache& cache_;
  std::optional<Indexer> indexer_;
};

struct LatentSpec {
  int heads;
  int query_rank;  // 0 for queries that come straight from the input
  int rank;
  int plain_width;  // of a head's keys, besides
  int turned_width;
  int value_width;
  bool bias;
  float epsilon;  // of the norms within
};

// Reads the sizes, under DeepSeek's names, and checks them.
LatentSpec read_latent(const Settings& settings, float epsilon);

// Leaves the turning and any indexer to the family.
LatentAttention::Parts bind_latent_attention(Weights& weights, const std::string& module,
                                             const LatentSpec& spec, int width, const Norm& norm);

// A setting that gives the rows of each group in a grouped product.
int read_group_rows(const Settings& settings, std::string_view key, int most);

}  // namespace turing
