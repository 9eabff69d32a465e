#include "models/blocks/mlp.hpp"

#include "compute/experts.hpp"

namespace turing {

void Mlp::add_to(Rows sum, Rows x, Backend& backend, const Batch&, Scratch scratch) {
  const NormedRows input{x, parts_.norm, scratch.take(x.count, x.width)};
  const Rows hidden = scratch.take(x.count, parts_.up.matrix->rows);

  const Projection up[] = {{parts_.up, hidden}};
  project(backend, input, parts_.norm_place, up);
  backend.activate(hidden, parts_.activation, nullptr);
  backend.multiply(sum, hidden, parts_.down, Write::kAdd);
}

int Mlp::scratch_width() const {
  return Scratch::footprint(parts_.up.matrix->columns) + Scratch::footprint(parts_.up.matrix->rows);
}

int64_t Mlp::row_weights() const { return 2 * parts_.up.matrix->size(); }

void GatedMlp::prune(Columns columns) {
  invariant(parts_.limit == 0, "a gate that is pruned has no limit");
  columns_ = std::move(columns);
}

void GatedMlp::add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) {
  const NormedRows input{x, parts_.norm, scratch.take(x.count, x.width)};
  const Rows hidden = scratch.take(x.count, parts_.up.matrix->rows);
  const std::span<const int32_t> pruned = batch.pruned_among(x.count);
  if (!columns_ || pruned.empty()) {
    activate_densely(hidden, input, backend, scratch);
    return add_branch(backend, sum, hidden, parts_.down, parts_.end, input.scratch);
  }

  const Rows branch = scratch.take(x.count, x.width);
  // Beside a prompt, the pruned rows are few, and are computed both ways.
  if (std::ssize(pruned) < x.count) {
    activate_densely(hidden, input, backend, scratch);
    backend.multiply(branch, hidden, parts_.down, Write::kReplace);
  }
  backend.pruning().feed_forward({branch, input, pruned, *columns_->weights, parts_.gate.bias, parts_.up.bias,
                                  parts_.down.bias, parts_.activation, columns_->input_cutoffs,
                                  columns_->hidden_cutoffs, hidden});
  if (parts_.end.norm) backend.normalize(branch, branch, *parts_.end.norm);
  backend.scale(sum, branch, parts_.end.scaling, Write::kAdd);
}

void GatedMlp::activate_densely(Rows hidden, const NormedRows& input, Backend& backend,
                                Scratch scratch) const {
  const Rows spare = scratch.take(hidden.count, hidden.width);
  if (parts_.limit == 0)
    return backend.project_gated({hidden, input, parts_.gate, parts_.up, parts_.activation, spare});
  const Projection both[] = {{parts_.gate, hidden}, {parts_.up, spare}};
  backend.project(input, both);
  backend.experts().gate(hidden, spare, {parts_.activation, parts_.limit}, nullptr);
}

int GatedMlp::scratch_width() const {
  return (columns_ ? 2 : 1) * Scratch::footprint(parts_.up.matrix->columns) +
         2 * Scratch::footprint(parts_.up.matrix->rows);
}

int64_t GatedMlp::row_weights() const { return 3 * parts_.up.matrix->size(); }

Activation read_activation(const Settings& settings, std::string_view fallback, std::string_view key) {
  const std::string name = settings.text(key, fallback);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  settings.refuse(key);
}

}  // namespace turing
