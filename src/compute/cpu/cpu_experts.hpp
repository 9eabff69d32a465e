#pragma once

#include <optional>
#include <utility>

#include "compute/cpu/expert_products.hpp"
#include "compute/cpu/expert_slots.hpp"
#include "compute/cpu/weight_memory.hpp"
#include "compute/expert_cache.hpp"

namespace turing::cpu {

// Experts that are all resident, or else pass through a cache in memory over the model's files.
class CpuExperts final : public Experts {
 public:
  CpuExperts(Workers& workers, Products& products, WeightMemory& weights)
      : workers_(workers), weights_(weights), products_(workers, products) {}

  void reserve(int rows);

  void use_cache(const ExpertCacheOptions& options) override { options_ = options; }
  std::unique_ptr<ExpertLayer> load(ExpertParts parts) override;
  void mix(Rows sum, Rows x, const ExpertLayer& layer, const Batch& batch) override;
  void gate(Rows gates, Rows ups, const Gating& gating, const float* row_logits) override;
  void resize_cache(int64_t bytes) override;
  std::vector<ExpertFailure> take_failures() override { return std::exchange(failures_, {}); }
  ExpertUsage usage() const override;

 private:
  using Group = ExpertProducts::Group;

  void mix_cached(Rows sum, Rows x, const PackedExperts& layer, const Batch& batch);
  void request(std::span<Group> wave, const PackedExperts& layer);
  int fetch(const PackedExperts& layer, int expert, bool is_guess);
  void guess(Rows x, const PackedExperts& layer, const Batch& batch);
  void cancel_wrong_guesses(std::span<const Group> groups, const PackedExperts& layer);
  void settle_guesses();
  int slots_in(int64_t bytes) const;

  Workers& workers_;
  WeightMemory& weights_;
  ExpertProducts products_;
  std::vector<const PackedExperts*> layers_;
  std::vector<bool> is_filled_;  // of each resident layer
  std::optional<ExpertCacheOptions> options_;
  size_t slot_bytes_ = 0;
  ExpertCache cache_;
  std::optional<ExpertSlots> slots_;
  std::vector<int> guesses_;  // slots that are pinned until their fetches end
  std::vector<ExpertFailure> failures_;
};

}  // namespace turing::cpu
