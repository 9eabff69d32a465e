#pragma once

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

  explicit GatedMlp(const Parts& parts) : parts_(parts) {}

  int scratch_width() const override;
  int64_t row_weights() const override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  Parts parts_;
};

// `fallback` is the family's own.
Activation read_activation(const Settings& settings, std::string_view fallback,
                           std::string_view key = "hidden_act");

}  // namespace turing
