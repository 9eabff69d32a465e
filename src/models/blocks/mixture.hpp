#pragma once

#include <optional>
#include <string>

#include "compute/experts.hpp"
#include "models/blocks/block.hpp"
#include "models/weights.hpp"

namespace turing {

// The experts that a router chooses for each row, beside one that all rows may share.
class Mixture final : public Block {
 public:
  struct Shared {
    Linear gate;
    Linear up;
    Linear down;
    std::optional<Linear> share;  // one output, whose sigmoid weighs the result
  };

  struct Parts {
    const ExpertLayer* routed;  // whose norm and gating serve the shared expert too
    std::optional<Shared> shared;
  };

  explicit Mixture(const Parts& parts) : parts_(parts) {}

  int scratch_width() const override;
  int64_t row_weights() const override;
  void add_to(Rows sum, Rows x, Backend& backend, const Batch& batch, Scratch scratch) override;

 private:
  Parts parts_;
};

struct MixtureSpec {
  int experts;
  int hidden;
  Routing routing;
  Gating gating;
  bool bias = false;  // in the router and every routed expert
  int shared_hidden = 0;
  std::string shared_module = "shared_expert";
  bool weighs_shared = false;  // by the module "shared_expert_gate"
};

// Reads the numbers of experts, of chosen ones and of their hidden features, and checks them.
MixtureSpec read_mixture(const Settings& settings, std::string_view experts_key, std::string_view hidden_key);

// Binds `module`.gate, `module`.experts.N.{gate,up,down}_proj and the shared expert.
Mixture::Parts bind_mixture(Weights& weights, const std::string& module, const MixtureSpec& spec, int width,
                            const Norm& norm, Sensitivity down_sensitivity);

}  // namespace turing
