#include "compute/cuda/gpu_experts.hpp"

#include "base/error.hpp"

namespace turing::cuda {

void GpuExperts::use_cache(const ExpertCacheOptions&) { fail("the CUDA back end has no expert cache"); }

std::unique_ptr<ExpertLayer> GpuExperts::load(ExpertParts parts) {
  const auto [gate, up, down] = ExpertLayout(parts).parts;
  const ExpertTypes types{gate.type, up.type, down.type};
  if (options_.check_experts && !checked_.contains(types)) options_.check_experts(types, false);
  checked_.insert(types);
  std::unique_ptr<ExpertLayer> layer = resident_.load(std::move(parts));
  mixer_.fit(*layer);
  return layer;
}

void GpuExperts::reserve(int rows) {
  if (mixer_.sizes().experts == 0) return;
  mixer_.reserve(rows);
  resident_.reserve(rows);
}

void GpuExperts::mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) {
  if (x.count == 0) return;
  on_write_();
  resident_.mix(sum, x, layer, batch);
}

void GpuExperts::gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) {
  on_write_();
  cuda::gate(device_, gates, ups.data, gating, row_logits);
}

void GpuExperts::resize_cache(int64_t) {}

ExpertUsage GpuExperts::usage() const { return {}; }

}  // namespace turing::cuda
