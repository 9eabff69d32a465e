#include "models/blocks/compressor.hpp"

#include <algorithm>

namespace turing {
namespace {

int chunks_pooled(const Compressor::Parts& parts) { return parts.overlaps ? 2 : 1; }

}  // namespace

Compressor::Compressor(const Parts& parts, EntryBlock& owner)
    : parts_(parts),
      members_(owner.add_cache(2 * parts.values.matrix->rows, 1,
                               parts.slides ? chunks_pooled(parts) * parts.span : 0)),
      entries_(owner.add_cache(parts.values.matrix->rows / chunks_pooled(parts), parts.span, 0)) {}

int Compressor::scratch_width() const { return 2 * Scratch::footprint(parts_.values.matrix->rows); }

void Compressor::add(const NormedRows& input, Backend& backend, const Batch& batch, Scratch scratch) const {
  Latent& latent = backend.latent();
  const Rows values = scratch.take(input.rows.count, parts_.values.matrix->rows);
  const Rows gates = scratch.take(input.rows.count, values.width);
  const Projection both[] = {{parts_.values, values}, {parts_.gates, gates}};
  backend.project(input, both);
  if (parts_.member_norm) backend.normalize(values, values, *parts_.member_norm);
  latent.store(*members_.pages, values, gates, batch);

  const Rows pooled{values.data, input.rows.count, entries_.shape.width};
  latent.pool({pooled, *members_.pages, parts_.bias, parts_.span, parts_.overlaps}, batch);
  if (parts_.entry_norm) backend.normalize(pooled, pooled, *parts_.entry_norm);
  if (std::optional<Turning> turning = parts_.turning) {
    turning->lag = parts_.span - 1;
    latent.turn(pooled, pooled.width, *turning, batch);
  }
  latent.store(*entries_.pages, pooled, {}, batch);
}

Indexer::Indexer(const Parts& parts, EntryBlock& owner) : parts_(parts), keys_(parts.keys, owner) {
  keys_.entries().is_indexed = true;
}

int Indexer::scratch_width() const {
  return std::max(keys_.scratch_width(), Scratch::footprint(parts_.query.matrix->rows) +
                                             Scratch::footprint(parts_.weights.matrix->rows));
}

int64_t Indexer::row_weights() const {
  return keys_.row_weights() + parts_.query.matrix->size() + parts_.weights.matrix->size();
}

void Indexer::reserve_rows(Backend& backend, int rows) {
  chosen_ = backend.allocate(static_cast<size_t>(rows) * parts_.budget);
}

// The models also scale every score by a positive constant, which changes no choice.
void Indexer::choose(const NormedRows& input, Rows query_input, Backend& backend, const Batch& batch,
                     Scratch scratch) const {
  keys_.add(input, backend, batch, scratch);
  const EntryPages& keys = *keys_.entries().pages;
  const Rows queries = scratch.take(input.rows.count, parts_.query.matrix->rows);
  const Rows weights = scratch.take(input.rows.count, parts_.weights.matrix->rows);
  backend.multiply(queries, query_input, parts_.query, Write::kReplace);
  const Projection weighing[] = {{parts_.weights, weights}};
  backend.project(input, weighing);
  if (parts_.keys.turning) backend.latent().turn(queries, keys.shape.width, *parts_.keys.turning, batch);
  backend.latent().select({chosen(input.rows.count), queries, weights, keys}, batch);
}

}  // namespace turing
