#include "models/feed_forward.hpp"

#include "base/error.hpp"
#include "formats/columns.hpp"

namespace turing {
namespace {

std::vector<FeedForward> find_branches(const ModelInfo& info) {
  std::vector<FeedForward> branches;
  const std::vector<MatrixUse>& uses = info.matrices;
  for (size_t i = 2; i < uses.size(); ++i) {
    if (uses[i].tensor == fmt::format("model.layers.{}.mlp.down_proj.weight", branches.size()))
      branches.push_back({uses[i - 2], uses[i - 1], uses[i]});
  }
  return branches;
}

}  // namespace

std::string pruning_obstacle(const ModelInfo& info) {
  if (info.task != Task::kGenerate) return "it generates no text";
  if (info.experts.count > 0) return "it is a mixture of experts";
  if (!info.takes_taps) return "its residual has several streams";
  const std::vector<FeedForward> branches = find_branches(info);
  if (std::ssize(branches) != info.layers) return "its feed-forward layers have no gates";
  const MatrixUse& down = branches.front().down;
  if (down.rows % kSliceInputs != 0 || down.columns % kSliceInputs != 0)
    return fmt::format("its widths, {} and {}, are not multiples of {}", down.rows, down.columns,
                       kSliceInputs);
  return "";
}

std::string pruning_obstacle(const Checkpoint& checkpoint) {
  Checkpoint exact = checkpoint;
  exact.set_modes({});
  return pruning_obstacle(describe_model(exact));
}

std::vector<FeedForward> feed_forwards_of(const ModelInfo& info) {
  if (const std::string obstacle = pruning_obstacle(info); !obstacle.empty())
    fail("this {} model's channels cannot be pruned: {}", info.family, obstacle);
  return find_branches(info);
}

PrunedSources sources_of(const FeedForward& branch, const Checkpoint& checkpoint) {
  const auto source = [&](const MatrixUse& use, int first_row) {
    const Tensor& tensor = checkpoint.tensors().at(use.tensor);
    return convert(slice_rows(tensor.matrix(), first_row, use.rows), use.type, printable(tensor.stored.name),
                   tensor.importance);
  };
  const bool is_fused = branch.up.tensor == branch.gate.tensor;
  return {source(branch.gate, 0), source(branch.up, is_fused ? branch.gate.rows : 0), source(branch.down, 0)};
}

}  // namespace turing
