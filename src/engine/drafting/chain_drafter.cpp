#include "engine/drafting/chain_drafter.hpp"

#include "engine/drafting/proposal.hpp"
#include "engine/scheduling/plan_rows.hpp"

namespace turing {

void ChainDrafter::propose(Proposal& proposal) {
  const Text text{proposal.request, proposal.tokens, proposal.pages, proposal.scope};
  const int root = static_cast<int>(text.tokens.size()) - 1;
  int node = DraftTree::kRoot;
  for (std::span<const float> logits = after(text); !logits.empty();) {
    proposal.add_likeliest(node, logits, tokens());
    node = proposal.next_in_chain(node);
    if (node == DraftTree::kNone) return;
    logits = after(text, proposal.tree()[node].token, root + proposal.tree()[node].depth);
  }
}

void ChainDrafter::add_rows(StepPlan& pass, std::span<const Token> tokens, int first_position,
                            std::span<const int32_t> pages) const {
  pass.sequences.push_back({static_cast<int32_t>(pass.tokens.size()), static_cast<int32_t>(tokens.size()),
                            static_cast<int32_t>(pass.pages.size())});
  pass.pages.insert(pass.pages.end(), pages.begin(), pages.end());
  for (int position = first_position; const Token token : tokens) {
    pass.tokens.push_back(token >= 0 && token < vocabulary_ ? token : 0);
    pass.positions.push_back(position);
    pass.slots.push_back(slot_of(pages, position));
    ++position;
  }
}

std::span<const float> ChainDrafter::download(const float* logits, int count) {
  logits_.resize(count);
  backend_.download(logits_, logits);
  return logits_;
}

}  // namespace turing
