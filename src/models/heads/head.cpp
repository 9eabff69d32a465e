#include "models/heads/head.hpp"

#include <algorithm>

#include "base/half.hpp"
#include "formats/eagle3.hpp"
#include "models/host_table.hpp"

namespace turing {
namespace {

struct Built {
  HeadParts parts;
  ModelInfo info;
  WeightStore weights;
};

Built build(const Checkpoint& head, const ModelInfo& model, const Transformer* body, Backend* backend) {
  const Settings& settings = head.settings();
  const bool is_eagle = settings.text("model_type") == eagle3::kModelType;
  const HostShare none;
  Weights weights(head, backend, false, none);
  HeadParts parts = (is_eagle ? build_eagle3_head : build_multi_token_head)(settings, weights, model, body);
  ModelInfo info{.family = is_eagle ? "drafting EAGLE-3" : "drafting " + model.family,
                 .page_bytes = parts.layer.blocks.front()->page_bytes()};
  WeightStore store = weights.finish(info);
  return {std::move(parts), std::move(info), std::move(store)};
}

// Many rows are only remembered, and only one goes through the whole layer.
size_t scratch_floats(const HeadParts& parts, int model_width, int rows) {
  const std::vector<std::unique_ptr<Block>>& blocks = parts.layer.blocks;
  const int width = Scratch::footprint(parts.layer.geometry.width);
  const int entry = static_cast<int>(blocks[0]->page_bytes() / kPageTokens / sizeof(Half));
  const size_t each = std::max(Scratch::footprint(static_cast<int>(parts.taps.size()) * model_width),
                               5 * width + entry + 4 * Scratch::footprint(1));
  return rows * each + std::max(blocks[0]->scratch_width(), blocks[1]->scratch_width());
}

}  // namespace

Head::Head(HeadParts parts, WeightStore weights, Model& model, Backend& backend)
    : parts_(std::move(parts)), weights_(std::move(weights)), model_(model), backend_(backend) {
  for (const int layer : parts_.taps) model.tap(layer);
}

void Head::reserve(int rows, int pages, int context) {
  for (const auto& block : parts_.layer.blocks) {
    block->allocate_state(backend_, pages, context);
    block->reserve_rows(backend_, rows);
  }
  rows_ = rows;
  scratch_floats_ = scratch_floats(parts_, model_.info().width, rows);
  scratch_ = backend_.allocate(scratch_floats_);
  states_ = backend_.allocate(static_cast<size_t>(rows + 1) * width());
  logits_ = backend_.allocate(parts_.layer.vocabulary.head->rows);
  taps_.emplace(backend_, static_cast<int>(parts_.taps.size()), rows, model_.info().width);
  pair_.emplace(backend_, 2, rows, width());
}

void Head::copy_page(int from, int to) {
  parts_.layer.blocks.front()->copy_page(backend_, PageKind::kFull, from, to);
}

void Head::remember(const Batch& batch) {
  step(batch, [&](const Batch& on_device, Scratch scratch) {
    const Rows kept = states(0, on_device.rows());
    read_taps(kept, on_device, scratch);
    const Entry entry = enter(kept, on_device, scratch);
    parts_.layer.blocks.front()->remember(entry.input, backend_, on_device, scratch);
  });
}

Rows Head::advance(const Batch& batch) {
  invariant(batch.rows() == 1, "a head drafts a row at a time");
  const Transformer& layer = parts_.layer;
  const Rows logits{logits_->data(), 1, layer.vocabulary.head->rows};
  step(batch, [&](const Batch& on_device, Scratch scratch) {
    const Rows state = scratch.take(1, width());
    backend_.gather(state, states(0, rows_ + 1), on_device.segments);
    const auto [input, x] = enter(state, on_device, scratch);
    layer.blocks[0]->add_to(x, input, backend_, on_device, scratch);
    layer.blocks[1]->add_to(x, x, backend_, on_device, scratch);
    const Rows next = states(fed_back(), 1);
    if (!parts_.feeds_back_normed) backend_.scale(next, x, {}, Write::kReplace);
    const Rows normed = parts_.feeds_back_normed ? next : x;
    backend_.normalize(normed, x, layer.final_norm);
    backend_.multiply(logits, normed, {layer.vocabulary.head}, Write::kReplace);
  });
  return logits;
}

Rows Head::states(int first, int count) const {
  return {states_->data() + static_cast<size_t>(first) * width(), count, width()};
}

void Head::step(const Batch& batch, FunctionRef<void(const Batch&, Scratch)> enqueue) {
  invariant(batch.rows() <= rows_, "a head's pass is within the limits that were reserved");
  if (const auto* table = dynamic_cast<const HostTable*>(parts_.layer.vocabulary.embedding))
    backend_.upload(pair_->part(0, batch.rows()).data, table->look_up(batch.tokens));
  backend_.step(batch, [&](const Batch& on_device) {
    enqueue(on_device, {scratch_->data(), scratch_floats_});
  });
}

void Head::read_taps(Rows states, const Batch& batch, Scratch scratch) {
  const bool is_alone = parts_.taps.size() == 1;
  const Rows all = parts_.fusion ? scratch.take(states.count, taps_->width()) : states;
  for (int index = 0; const int layer : parts_.taps)
    backend_.gather(is_alone ? all : taps_->part(index++, all.count), model_.tapped(layer), batch.segments);
  if (!is_alone) taps_->join(all);
  if (parts_.tap_norm) backend_.normalize(all, all, *parts_.tap_norm);
  if (parts_.fusion) backend_.multiply(states, all, *parts_.fusion, Write::kReplace);
}

Head::Entry Head::enter(Rows states, const Batch& batch, Scratch& scratch) {
  const Rows tokens = pair_->part(0, states.count), normed = pair_->part(1, states.count);
  const Matrix* table = parts_.layer.vocabulary.embedding;
  if (dynamic_cast<const HostTable*>(table) == nullptr)
    backend_.embed(tokens, *table, batch.tokens, Write::kReplace);
  backend_.normalize(tokens, tokens, parts_.token_norm);
  backend_.normalize(normed, states, parts_.state_norm);
  const Rows both = scratch.take(states.count, pair_->width());
  pair_->join(both);
  if (!parts_.join) return {both, parts_.has_normed_residual ? normed : states};
  const Rows x = scratch.take(states.count, width());
  backend_.multiply(x, both, *parts_.join, Write::kReplace);
  return {x, x};
}

ModelInfo describe_head(const Checkpoint& head, const ModelInfo& model, int rows) {
  auto [parts, info, weights] = build(head, model, nullptr, nullptr);
  // Each tap lies in the model and in a concatenation. States and their pairs with tokens take the rest.
  const size_t kept = 2 * parts.taps.size() * model.width + size_t{3} * parts.layer.geometry.width;
  const size_t floats = scratch_floats(parts, model.width, rows) + rows * kept + size_t{2} * model.vocabulary;
  info.drafting = {info.weight_bytes, info.page_bytes, static_cast<int64_t>(floats * sizeof(float))};
  return info;
}

std::string head_obstacle(const Checkpoint& checkpoint, const ModelInfo& model) {
  try {
    if (checkpoint.has_multi_token_head()) describe_head(checkpoint.multi_token_head(), model);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::unique_ptr<Head> load_head(const Checkpoint& head, Model& model, Backend& backend) {
  Built built = build(head, model.info(), model.transformer(), &backend);
  return std::make_unique<Head>(std::move(built.parts), std::move(built.weights), model, backend);
}

}  // namespace turing
