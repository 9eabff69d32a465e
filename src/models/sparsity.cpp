#include "models/sparsity.hpp"

#include "compute/pruning.hpp"
#include "formats/columns.hpp"
#include "models/blocks/mlp.hpp"
#include "models/channel_thresholds.hpp"

namespace turing {
namespace {

void count_bytes(const MatrixUse& use, double share, ModelInfo& info) {
  const int64_t size = int64_t{use.rows} * use.columns;
  const auto held = static_cast<int64_t>(column_layout(use.type, use.rows, use.columns).bytes);
  const double read = (1 - share) * static_cast<double>(held);
  info.column_bytes += held;
  info.weight_bytes += held;
  info.step_bytes += static_cast<int64_t>(read) - stored_bytes(use.type, size);
}

}  // namespace

void check_sparsity(double share) {
  if (!(share >= 0 && share <= kMostSparsity))
    fail("sparsity is {}, but must be from 0 to {}", share, kMostSparsity);
}

void apply_sparsity(const Checkpoint& checkpoint, Backend* backend, const HostShare& host_share,
                    Transformer& transformer, WeightStore& store, ModelInfo& info) {
  const double share = checkpoint.modes().sparsity;
  if (share == 0) return;
  check_sparsity(share);
  const std::vector<FeedForward> branches = feed_forwards_of(info);
  const std::vector<Site> sites = read_sites(checkpoint, branches);
  if (host_share.layers > 0)
    fail("--sparsity needs every layer on the GPU, and {} would stay on the CPU", host_share.layers);
  for (const auto& [gate, up, down] : branches) {
    for (const MatrixUse* use : {&gate, &up, &down}) count_bytes(*use, share, info);
  }
  if (backend == nullptr) return;

  const std::vector<std::vector<float>> cutoffs = deal_cutoffs(sites, branches, share);
  const auto upload = [&](std::span<const float> values) {
    float* data = store.vectors.emplace_back(backend->allocate(values.size()))->data();
    backend->upload(data, values);
    return data;
  };
  for (size_t layer = 0; const auto& block : transformer.blocks) {
    auto* mlp = dynamic_cast<GatedMlp*>(block.get());
    if (mlp == nullptr) continue;
    mlp->prune({backend->pruning().load(sources_of(branches[layer], checkpoint)), upload(cutoffs[2 * layer]),
                upload(cutoffs[2 * layer + 1])});
    ++layer;
  }
}

}  // namespace turing
