#pragma once

#include <array>
#include <functional>
#include <set>

#include "compute/cuda/cached_experts.hpp"
#include "compute/cuda/gpu_backend.hpp"
#include "compute/cuda/resident_experts.hpp"

namespace turing::cuda {

class GpuExperts final : public Experts, public Borrower {
 public:
  // `on_write` is called before any rows change.
  GpuExperts(const Device& device, GpuOptions options, std::function<void()> on_write)
      : device_(device), options_(std::move(options)), on_write_(std::move(on_write)) {}

  void reserve(int rows);
  // Then no step can be captured.
  bool waits_for_host() const { return cached_ && has_layers(); }

  void use_cache(const ExpertCacheOptions& options) override;
  std::unique_ptr<ExpertLayer> load(ExpertParts parts) override;
  void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) override;
  void gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) override;
  void resize_cache(int64_t bytes) override;
  // Every expert was read when its layer was loaded.
  std::vector<ExpertFailure> take_failures() override { return {}; }
  ExpertUsage usage() const override;

  void borrow(std::span<std::byte> pool, std::span<std::byte> part) override;
  void give_back(std::span<std::byte> pool, std::span<std::byte> part) override;

 private:
  bool has_layers() const { return mixer_.sizes().experts > 0; }

  const Device& device_;
  GpuOptions options_;
  std::function<void()> on_write_;
  std::set<ExpertTypes> checked_;
  Mixer mixer_{device_};
  ResidentExperts resident_{device_, mixer_};
  std::optional<CachedExperts> cached_;
};

}  // namespace turing::cuda
