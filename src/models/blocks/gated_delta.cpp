#include "models/blocks/gated_delta.hpp"

#include <numeric>

namespace turing {
namespace {

int channels_of(const DeltaShape& shape) {
  return 2 * shape.key_heads * shape.key_width + shape.value_heads * shape.value_width;
}

}  // namespace

void GatedDelta::add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) {
  invariant(batch.states.size() == batch.sequences.size(), "each sequence has a slot for its state");
  const auto room_for = [&](const Linear& linear) {
    return Projection{linear, scratch.take(x.count, linear.matrix->rows)};
  };
  const NormedRows input{x, parts_.norm, scratch.take(x.count, x.width)};
  const Projection projections[] = {room_for(parts_.query),    room_for(parts_.key),
                                    room_for(parts_.value),    room_for(parts_.gate.first),
                                    room_for(parts_.strength), room_for(parts_.decay_logits.first)};
  backend.project(input, projections);
  const auto finish = [&](const Factored& map, Rows inner) {
    if (!map.second) return inner;
    const Rows outer = room_for(*map.second).output;
    backend.multiply(outer, inner, *map.second, Write::kReplace);
    return outer;
  };
  const auto& [query, key, value, gate, strength, decay] = projections;
  const Rows gates = finish(parts_.gate, gate.output);
  const Inputs inputs{query.output, key.output, value.output, strength.output,
                      finish(parts_.decay_logits, decay.output)};
  if (batch.is_tentative) {
    const Inputs kept = kept_inputs(0, x.count);
    for (size_t i = 0; i < inputs.size(); ++i) backend.scale(kept[i], inputs[i], {}, Write::kReplace);
  }
  recur(inputs, gates, backend, batch);
  backend.multiply(sum, gates, parts_.output, Write::kAdd);
}

// The gates hold anything, since nobody reads the result.
void GatedDelta::settle(Backend& backend, const Batch& batch, int first_row, Scratch scratch) {
  recur(kept_inputs(first_row, batch.rows()), scratch.take(batch.rows(), parts_.value.matrix->rows), backend,
        batch);
}

void GatedDelta::recur(const Inputs& inputs, Rows gates, Backend& backend, const Batch& batch) const {
  const auto& [queries, keys, values, strengths, decay_logits] = inputs;
  const StateSlots state{slots_->data(), slot_floats()};
  const StateSlots history{state.data + parts_.shape.state_floats(), state.stride};
  Recurrence& recurrence = backend.recurrence();
  recurrence.convolve({{queries, keys, values}, parts_.filters, parts_.taps, history}, batch);
  recurrence.delta_rule({parts_.shape, queries, keys, values, strengths, decay_logits, parts_.decay, gates,
                         parts_.gate_activation, parts_.output_norm, state},
                        batch);
}

std::array<int, 5> GatedDelta::input_widths() const {
  const Linear& decay = parts_.decay_logits.second.value_or(parts_.decay_logits.first);
  return {parts_.query.matrix->rows, parts_.key.matrix->rows, parts_.value.matrix->rows,
          parts_.strength.matrix->rows, decay.matrix->rows};
}

GatedDelta::Inputs GatedDelta::kept_inputs(int first_row, int count) const {
  invariant(first_row + count <= kMostTentativeRows, "a tentative step is short");
  Inputs inputs;
  float* next = kept_->data();
  for (size_t i = 0; const int width : input_widths()) {
    inputs[i++] = {next + first_row * width, count, width};
    next += kMostTentativeRows * width;
  }
  return inputs;
}

std::vector<const Matrix*> GatedDelta::inner_matrices() const {
  std::vector matrices{parts_.query.matrix, parts_.key.matrix, parts_.value.matrix, parts_.strength.matrix};
  for (const Factored* map : {&parts_.gate, &parts_.decay_logits}) {
    matrices.push_back(map->first.matrix);
    if (map->second) matrices.push_back(map->second->matrix);
  }
  return matrices;
}

int GatedDelta::scratch_width() const {
  int width = Scratch::footprint(parts_.query.matrix->columns);
  for (const Matrix* matrix : inner_matrices()) width += Scratch::footprint(matrix->rows);
  return width;
}

int64_t GatedDelta::row_weights() const {
  int64_t weights = parts_.output.matrix->size();
  for (const Matrix* matrix : inner_matrices()) weights += matrix->size();
  return weights;
}

size_t GatedDelta::slot_floats() const {
  return parts_.shape.state_floats() + Scratch::footprint((parts_.taps - 1) * channels_of(parts_.shape));
}

void GatedDelta::allocate_state(Backend& backend, PageCounts pages, int) {
  invariant(pages.states > 0, "a recurrent model is given slots");
  slots_ = backend.allocate(pages.states * slot_floats());
  const std::array widths = input_widths();
  kept_ = backend.allocate(size_t{kMostTentativeRows} * std::reduce(widths.begin(), widths.end()));
}

void GatedDelta::copy_page(Backend& backend, PageKind kind, int from, int to) {
  if (kind != PageKind::kState) return;
  backend.copy(slots_->data() + to * slot_floats(), slots_->data() + from * slot_floats(), slot_floats());
}

const float* bind_filters(Weights& weights, const std::vector<std::string>& modules, const DeltaShape& shape,
                          int taps) {
  const int channels = channels_of(shape), keys = shape.key_heads * shape.key_width;
  const std::vector<int> widths =
      modules.size() == 1 ? std::vector{channels} : std::vector{keys, keys, channels - 2 * keys};
  invariant(modules.size() == widths.size(), "filters are stored whole or in three parts");
  std::vector<float> stored;
  for (size_t part = 0; part < widths.size(); ++part) {
    const std::vector<float> own = weights.host_vector(modules[part], int64_t{widths[part]} * taps);
    stored.insert(stored.end(), own.begin(), own.end());
  }
  std::vector<float> by_tap(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) by_tap[i % taps * channels + i / taps] = stored[i];
  return weights.constant(by_tap);
}

GatedDelta::Parts bind_gated_delta(Weights& weights, const std::string& module, const DeltaSpec& spec,
                                   int width, const Norm& norm) {
  const DeltaShape& shape = spec.shape;
  const int keys = shape.key_heads * shape.key_width, values = shape.value_heads * shape.value_width;
  const LinearSpec for_each_head{shape.value_heads, width, false, Sensitivity::kAsStored};
  const std::vector<Linear> qkv =
      weights.fused_linears(module + ".in_proj_qkv", {{keys, width}, {keys, width}, {values, width}});
  return {.norm = norm,
          .shape = shape,
          .query = qkv[0],
          .key = qkv[1],
          .value = qkv[2],
          .filters = bind_filters(weights, {module + ".conv1d"}, shape, spec.taps),
          .taps = spec.taps,
          .strength = weights.linear(module + ".in_proj_b", for_each_head),
          .decay_logits = {weights.linear(module + ".in_proj_a", for_each_head)},
          .decay = {weights.vector(module + ".A_log", shape.value_heads),
                    weights.vector(module + ".dt_bias", shape.value_heads)},
          .gate = {weights.linear(module + ".in_proj_z", {values, width})},
          .gate_activation = Activation::kSilu,
          .output_norm = weights.rms_norm(module + ".norm", shape.value_width, norm.epsilon),
          .output = weights.linear(module + ".out_proj", {width, values})};
}

}  // namespace turing
