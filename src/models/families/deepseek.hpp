#pragma once

#include "models/blocks/mixture.hpp"
#include "models/families/families.hpp"

// What DeepSeek's families and GLM have in common.
namespace turing {

// All heads share one cached entry of `entry_width`.
Geometry read_shared_geometry(Settings settings, int entry_width);

// With the shared experts, `routed_scaling_factor` and `norm_topk_prob`.
MixtureSpec read_deepseek_mixture(const Settings& settings, double usual_scale);
// Sigmoid scores, in `n_group` groups.
MixtureSpec read_grouped_mixture(const Settings& settings, int usual_groups, int usual_chosen_groups);
// `swiglu_limit`, for a `Gating`.
float read_limit(const Settings& settings);

// The first `layers` names in the list `key`, each one of `known`, as its place there; none if it is absent.
std::vector<int> read_layer_kinds(const Settings& settings, std::string_view key, int layers,
                                  std::initializer_list<std::string_view> known);

// Binds the second half of each layer.
class FeedForwardBinder {
 public:
  FeedForwardBinder(const Settings& settings, Weights& weights, const Geometry& geometry, float epsilon)
      : settings_(settings), weights_(weights), geometry_(geometry), epsilon_(epsilon) {}

  std::unique_ptr<Block> dense(int layer, const Gating& gating) const;
  // Its router has a bias for choosing, or else a table of each token's experts.
  std::unique_ptr<Block> routed(int layer, MixtureSpec spec, bool by_table = false) const;

 private:
  Norm norm(int layer) const;
  const float* table(const std::string& module, const MixtureSpec& spec) const;

  const Settings& settings_;
  Weights& weights_;
  Geometry geometry_;
  float epsilon_;
};

}  // namespace turing
