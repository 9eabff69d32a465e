#include "compute/cuda/gpu_experts.hpp"

#include "base/error.hpp"

namespace turing::cuda {

void GpuExperts::use_cache(const ExpertCacheOptions& options) {
  invariant(!has_layers(), "a cache is asked for before loading");
  cached_.emplace(device_, mixer_, options,
                  options.uses_host && options_.make_host ? options_.make_host() : nullptr);
}

std::unique_ptr<ExpertLayer> GpuExperts::load(ExpertParts parts) {
  const auto [gate, up, down] = ExpertLayout(parts).parts;
  const ExpertTypes types{gate.type, up.type, down.type};
  if (options_.check_experts && !checked_.contains(types)) options_.check_experts(types, cached_.has_value());
  checked_.insert(types);
  std::unique_ptr<ExpertLayer> layer =
      cached_ ? cached_->load(std::move(parts)) : resident_.load(std::move(parts));
  mixer_.fit(*layer);
  return layer;
}

void GpuExperts::reserve(int rows) {
  if (!has_layers()) return;
  mixer_.reserve(rows);
  cached_ ? cached_->reserve(rows) : resident_.reserve(rows);
}

void GpuExperts::mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) {
  if (x.count == 0) return;
  on_write_();
  cached_ ? cached_->mix(sum, x, layer, batch) : resident_.mix(sum, x, layer, batch);
}

void GpuExperts::gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) {
  on_write_();
  cuda::gate(device_, gates, ups.data, gating, row_logits);
}

void GpuExperts::resize_cache(int64_t bytes) { cached_.value().resize(bytes); }

ExpertUsage GpuExperts::usage() const { return cached_ ? cached_->usage() : ExpertUsage{}; }

void GpuExperts::borrow(std::span<std::byte> pool, std::span<std::byte> part) {
  if (waits_for_host()) cached_->borrower().borrow(pool, part);
}

void GpuExperts::give_back(std::span<std::byte> pool, std::span<std::byte> part) {
  if (waits_for_host()) cached_->borrower().give_back(pool, part);
}

}  // namespace turing::cuda
