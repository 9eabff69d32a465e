#include "engine/drafting/candidates.hpp"

#include <algorithm>

namespace turing {
namespace {

constexpr float kLeastDoubt = 0.015F;
// Estimates err, and the likeliest are chosen from those that err upwards.
constexpr float kLeastGain = 1.02F;

}  // namespace

// Drafters are taken for independent witnesses, so their odds for a token multiply.
void Candidates::add(const DraftTree& tree, DrafterKind source) {
  std::vector<float> doubts(tree.size(), 1);
  for (int node = 1; node < tree.size(); ++node) doubts[tree[node].parent] -= tree[node].chance;
  std::vector<int> merged{DraftTree::kRoot};
  for (int node = 1; node < tree.size(); ++node) {
    const auto& [token, parent, depth, chance, reach] = tree[node];
    const Node wanted{token, merged[parent], depth};
    auto same = std::ranges::find_if(nodes_, [&](const Node& other) {
      return other.parent == wanted.parent && other.token == wanted.token;
    });
    if (same == nodes_.end()) same = nodes_.insert(same, wanted);
    same->odds = (1 + same->odds) * (1 + chance / std::max(doubts[parent], kLeastDoubt)) - 1;
    if (chance > same->surest) same->surest = chance, same->source = source;
    merged.push_back(static_cast<int>(same - nodes_.begin()));
  }
}

void Candidates::weigh() {
  std::vector<float> totals(nodes_.size(), 1);
  const std::span drafted = std::span(nodes_).subspan(1);
  for (const Node& node : drafted) totals[node.parent] += node.odds;
  for (Node& node : drafted) node.reach = nodes_[node.parent].reach * node.odds / totals[node.parent];
}

int Candidates::best(bool may_branch) const {
  int best = DraftTree::kNone;
  for (int index = 1; index < std::ssize(nodes_) && taken_ < limits_.tokens; ++index) {
    const Node &node = nodes_[index], &parent = nodes_[node.parent];
    const bool opens_branch = !parent.children.empty();
    if (node.is_taken || !parent.is_taken || std::ssize(parent.children) >= limits_.children ||
        (opens_branch && !may_branch) ||
        ((opens_branch || !parent.is_trunk) && node.depth > limits_.branch_depth))
      continue;
    if (best == DraftTree::kNone || node.reach > nodes_[best].reach) best = index;
  }
  return best;
}

bool Candidates::take(int node) {
  Node& parent = nodes_[nodes_[node].parent];
  const bool opens_branch = !parent.children.empty();
  nodes_[node].is_taken = true;
  nodes_[node].is_trunk = parent.is_trunk && !opens_branch;
  parent.children.push_back(node);
  ++taken_;
  return opens_branch;
}

// A row may cost less than the one before it, so all are tried, and those past the best count are put back.
float Candidates::choose(std::span<Candidates> all, const Budget& budget) {
  for (Candidates& candidates : all) candidates.weigh();
  std::vector<std::pair<Candidates*, int>> taken;
  size_t best_count = 0;
  float tokens = budget.sure_tokens, best_rate = tokens / budget.cost(0);
  for (int branches = 0; std::ssize(taken) < budget.tokens;) {
    Candidates* owner = nullptr;
    int node = DraftTree::kNone;
    for (Candidates& candidates : all) {
      const int own = candidates.best(branches < budget.branches);
      if (own != DraftTree::kNone &&
          (owner == nullptr || candidates.nodes_[own].reach > owner->nodes_[node].reach))
        owner = &candidates, node = own;
    }
    if (owner == nullptr) break;
    branches += owner->take(node) ? 1 : 0;
    taken.emplace_back(owner, node);
    tokens += owner->nodes_[node].reach;
    const float rate = tokens / budget.cost(static_cast<int>(taken.size()));
    if (rate > best_rate * (best_count == 0 ? kLeastGain : 1)) best_rate = rate, best_count = taken.size();
  }
  for (; taken.size() > best_count; taken.pop_back()) {
    const auto [owner, node] = taken.back();
    owner->nodes_[owner->nodes_[node].parent].children.pop_back();
  }
  return best_rate;
}

Draft Candidates::draft(const Reply& reply, Deadline deadline) const {
  Draft draft;
  draft.masks[DraftTree::kRoot] = reply.mask();
  copy_children(draft, DraftTree::kRoot, DraftTree::kRoot, reply, deadline);
  return draft;
}

// A leaf's mask is not waited for: it is found while the step runs.
void Candidates::copy_children(Draft& draft, int from, int to, const Reply& reply, Deadline deadline) const {
  const bool is_bound = reply.mask().valid();
  for (const int index : nodes_[from].children) {
    const Node& node = nodes_[index];
    const MaskWorkers::Place* place = is_bound ? await_place(draft.masks[to], deadline) : nullptr;
    if (is_bound && (place == nullptr || !grammar::allows(*place->allowed, node.token))) continue;
    draft.masks.push_back(is_bound ? reply.mask_after(*place, node.token) : Mask());
    draft.sources.push_back(node.source);
    copy_children(draft, index, draft.tree.add(to, node.token, node.reach / nodes_[from].reach), reply,
                  deadline);
  }
}

}  // namespace turing
