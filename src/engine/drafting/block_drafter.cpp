#include "engine/drafting/block_drafter.hpp"

#include <map>

#include "engine/drafting/proposal.hpp"
#include "models/block_network.hpp"

namespace turing {
namespace {

class BlockDrafter final : public Drafter {
 public:
  BlockDrafter(const BlockWeights& weights, const Model& model, Backend& backend, int head_width)
      : model_(model), backend_(backend), network_(weights, backend, head_width) {}

  DrafterKind kind() const override { return DrafterKind::kBlock; }

  void follow(std::span<const Progress> step) override {
    for (const Progress& progress : step) {
      if (!progress.may_draft || progress.output < 0) continue;
      Root& root = roots_[progress.request];
      root.position = progress.first_position + progress.rows.size();
      root.hidden.resize(model_.info().width);
      backend_.download(root.hidden, model_.hidden().row(progress.output));
    }
  }

  void propose(Proposal& proposal) override {
    const auto root = roots_.find(proposal.request);
    if (root == roots_.end() || root->second.position + 1 != proposal.tokens.size()) return;
    const std::span<const Token> tokens = network_.head_tokens();
    proposal.add_likeliest(DraftTree::kRoot, network_.read_root(root->second.hidden, proposal.tokens),
                           tokens);
    for (int node = proposal.next_to_extend(); node != DraftTree::kNone; node = proposal.next_to_extend()) {
      const DraftTree::Node drafted = proposal.tree()[node];
      proposal.add_likeliest(node, network_.read_child(node, drafted.parent, drafted.token), tokens);
    }
  }

  void forget(RequestId request) override { roots_.erase(request); }

 private:
  struct Root {
    size_t position = 0;
    std::vector<float> hidden;  // the model's, which predicted the token there
  };

  const Model& model_;
  Backend& backend_;
  BlockNetwork network_;
  std::map<RequestId, Root> roots_;
};

}  // namespace

std::unique_ptr<Drafter> make_block_drafter(const BlockWeights& weights, const Model& model, Backend& backend,
                                            int head_width) {
  return std::make_unique<BlockDrafter>(weights, model, backend, head_width);
}

}  // namespace turing
