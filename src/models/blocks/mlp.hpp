#pragma once

#include "compute/pruning.hpp"
#include "formats/settings.hpp"
#include "models/blocks/block.hpp"

namespace turing {

// down(activation(up(x)))
class Mlp final : public Block {
 public:
  struct Parts {
    Norm norm;
    NormPlace norm_place = NormPlace::kBranch;
    Linear up;
    Linear down;
    Activation activation;
  };

  explicit Mlp(const Parts& parts) : parts_(parts) {}

  int scratch_width() const override;
  int64_t row_weights() const override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  Parts parts_;
};

// down(activation(gate(x)) * up(x))
class GatedMlp final : public Block {
 public:
  struct Parts {
    Norm norm;
    Linear gate;
    Linear up;
    Linear down;
    Activation activation;
    BranchEnd end;
    float limit = 0;  // as in `Gating`
  };

  // As in `PrunedArgs`.
  struct Columns {
    std::unique_ptr<PrunedWeights> weights;
    const float* input_cutoffs;
    const float* hidden_cutoffs;
  };

  explicit GatedMlp(const Parts& parts) : parts_(parts) {}

  // From here on, a batch's pruned rows go through these.
  void prune(Columns columns);

  int scratch_width() const override;
  int64_t row_weights() const override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  void activate_densely(Rows hidden, const NormedRows& input, Backend& backend, Scratch scratch) const;

  Parts parts_;
  std::optional<Columns> columns_;
};

// `fallback` is the family's own.
Activation read_activation(const Settings& settings, std::string_view fallback,
                           std::string_view key = "hidden_act");

}  // namespace turing
