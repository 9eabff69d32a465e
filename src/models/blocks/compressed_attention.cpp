#include "models/blocks/compressed_attention.hpp"

#include <algorithm>
#include <cmath>

namespace turing {

CompressedAttention::CompressedAttention(const Parts& parts)
    : parts_(parts), latest_(add_cache(parts.entry.matrix->rows, 1, parts.window)) {
  if (parts.compressor) compressor_.emplace(*parts.compressor, *this);
  if (parts.indexer) indexer_.emplace(*parts.indexer, *this);
}

void CompressedAttention::add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) {
  Latent& latent = backend.latent();
  const int head_width = latest_.shape.width;
  const NormedRows input{x, parts_.norm, scratch.take(x.count, x.width)};
  const Rows query_input = scratch.take(x.count, parts_.query_down.matrix->rows);
  store(query_input, input, backend, batch, scratch);
  backend.normalize(query_input, query_input, parts_.query_norm);

  SeenEntries summaries;
  if (compressor_) {
    compressor_->add(input, backend, batch, scratch);
    summaries.cache = compressor_->entries().pages.get();
  }
  if (indexer_) {
    indexer_->choose(input, query_input, backend, batch, scratch);
    summaries.sight.chosen = indexer_->chosen(x.count);
  }

  const Rows queries = scratch.take(x.count, parts_.query.matrix->rows);
  const Rows attended = scratch.take(x.count, queries.width);
  const Rows narrowed = scratch.take(x.count, parts_.output_down->rows);
  backend.multiply(queries, query_input, parts_.query, Write::kReplace);
  backend.normalize(queries.split(head_width), queries.split(head_width), parts_.head_norm);
  latent.turn(queries, head_width, parts_.turning, batch);
  const float scale = 1 / std::sqrt(static_cast<float>(head_width));
  latent.attend({attended, queries, {{latest_.pages.get(), {parts_.window}}, summaries}, scale, parts_.sinks},
                batch);

  Turning back = parts_.turning;
  back.is_backwards = true;
  latent.turn(attended, head_width, back, batch);
  latent.multiply_groups(narrowed, attended, *parts_.output_down, parts_.groups);
  backend.multiply(sum, narrowed, parts_.output, Write::kAdd);
}

void CompressedAttention::store(Rows query_latents, const NormedRows& input, Backend& backend,
                                const Batch& batch, Scratch scratch) const {
  const Rows entries = scratch.take(input.rows.count, latest_.shape.width);
  const Projection both[] = {{parts_.query_down, query_latents}, {parts_.entry, entries}};
  backend.project(input, both);
  backend.normalize(entries, entries, parts_.entry_norm);
  backend.latent().turn(entries, entries.width, parts_.turning, batch);
  backend.latent().store(*latest_.pages, entries, {}, batch);
}

int CompressedAttention::scratch_width() const {
  const Matrix& query_down = *parts_.query_down.matrix;
  const int attending =
      2 * Scratch::footprint(parts_.query.matrix->rows) + Scratch::footprint(parts_.output_down->rows);
  return Scratch::footprint(query_down.columns) + Scratch::footprint(query_down.rows) +
         std::max({attending, compressor_ ? compressor_->scratch_width() : 0,
                   indexer_ ? indexer_->scratch_width() : 0});
}

int64_t CompressedAttention::row_weights() const {
  return parts_.query_down.matrix->size() + parts_.query.matrix->size() + parts_.entry.matrix->size() +
         parts_.output_down->size() + parts_.output.matrix->size() +
         (compressor_ ? compressor_->row_weights() : 0) + (indexer_ ? indexer_->row_weights() : 0);
}

void CompressedAttention::reserve_rows(Backend& backend, int rows) {
  if (indexer_) indexer_->reserve_rows(backend, rows);
}

}  // namespace turing
