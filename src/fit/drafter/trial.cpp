#include "fit/drafter/trial.hpp"

#include <algorithm>
#include <cmath>

#include "compute/sampling/logits.hpp"
#include "engine/drafting/draft_tree.hpp"

namespace turing::drafter {
namespace {

DraftTree draft(BlockNetwork& network, std::span<const float> root_logits, int drafts, Logits& logits) {
  DraftTree tree;
  std::vector<DraftTree::Node> offers;
  for (int node = DraftTree::kRoot; node < drafts;) {
    logits.assign(node == DraftTree::kRoot ? root_logits
                                           : network.read_child(node, tree[node].parent, tree[node].token));
    const auto mass = static_cast<float>(logits.mass(-INFINITY, 1));
    for (const Token row : logits.likeliest(drafts)) {
      const float chance = std::exp(logits[row] - logits.max()) / mass;
      offers.push_back({network.head_tokens()[row], node, 0, chance, tree[node].reach * chance});
    }
    const auto best = std::ranges::max_element(offers, {}, &DraftTree::Node::reach);
    node = tree.add(best->parent, best->token, best->chance);
    offers.erase(best);
  }
  return tree;
}

}  // namespace

double tokens_per_pass(BlockNetwork& network, std::span<const Passage> passages, int drafts) {
  Logits logits;
  int tokens = 0, passes = 0;
  for (const Passage& passage : passages) {
    const int last = passage.reply_size() - 1;
    std::vector<float> hidden(passage.hidden.size() / passage.reply_size());
    for (int root = 0; root < last; ++passes) {
      passage.read_hidden(root, hidden);
      const DraftTree tree = draft(network, network.read_root(hidden, passage.through(root)), drafts, logits);
      for (int node = DraftTree::kRoot; node != DraftTree::kNone && root < last;)
        node = tree.child(node, passage.reply(++root));
    }
    tokens += last;
  }
  return static_cast<double>(tokens) / passes;
}

}  // namespace turing::drafter
