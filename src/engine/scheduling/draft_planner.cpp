#include "engine/scheduling/draft_planner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "engine/scheduling/plan_rows.hpp"

namespace turing {
namespace {

constexpr int kTrunk = -1;

// For each node, the number of its branch.
std::vector<int> branches_of(const DraftTree& tree) {
  std::vector<int> branches{kTrunk};
  for (int node = 1; node < tree.size(); ++node)
    branches.push_back(branches.back() + (tree[node].parent != node - 1 ? 1 : 0));
  return branches;
}

// One kind of page of a sequence with a draft, whose first position is `start`.
struct Paging {
  int32_t page_of(int branch) const { return branch == kTrunk ? own[start / kPageTokens] : spare[branch]; }

  PageTable table_of(int branch) const {
    PageTable table = own;
    if (!own.empty()) table[start / kPageTokens] = page_of(branch);
    return table;
  }

  // `ancestors` has the branch of each drafted position before this branch's first.
  void graft(std::vector<Graft>& grafts, int branch, std::span<const int> ancestors) const {
    if (own.empty()) return;
    const int settled = start % kPageTokens;
    for (int offset = 0; offset < settled + std::ssize(ancestors); ++offset) {
      const int32_t from =
          page_of(offset < settled ? kTrunk : ancestors[offset - settled]) * kPageTokens + offset;
      if (offset == 0 || from != grafts.back().from_slot + grafts.back().count)
        grafts.push_back({from, page_of(branch) * kPageTokens + offset, 0});
      ++grafts.back().count;
    }
  }

  const PageTable& own;
  const PageTable& spare;
  int start;
};

}  // namespace

int DraftPlanner::make_room(Sequence& sequence, int depth) {
  const int64_t slots = (std::ssize(sequence.lease.table) + spare_pages()) * kPageTokens;
  const auto end = static_cast<int>(std::min<int64_t>({sequence.computed + depth, sequence.longest, slots}));
  if (end <= sequence.computed || (cache_.has_states() && !cache_.take_spare_state(sequence.spare))) return 0;
  cache_.grow(sequence.lease, pages_for(end));
  cache_.grow_window(sequence.lease, pages_for(end));
  return end - sequence.computed;
}

void DraftPlanner::write(StepPlan& plan, Sequence& sequence, const DraftTree& tree) {
  const PrefixCache::Lease &lease = sequence.lease, &spare = sequence.spare;
  const std::vector<int> branches = branches_of(tree);
  if (tree.size() == 1) give_back(sequence);
  cache_.grow(sequence.spare, branches.back() + 1);
  cache_.grow_window(sequence.spare, branches.back() + 1);
  // The step runs on a copy of the state, which nobody keeps.
  if (spare.state >= 0) {
    invariant(branches.back() == kTrunk, "recurrent state follows a chain");
    plan.copies.push_back({PageKind::kState, lease.state, spare.state});
    plan.is_tentative = true;
  }

  const Paging full{lease.table, spare.table, sequence.computed};
  const Paging windowed{lease.window_table, spare.window_table, sequence.computed};
  for (int first = 0, end = 0; first < tree.size(); first = end) {
    const int branch = branches[first], begin = sequence.computed - 1 + tree[first].depth;
    std::vector<Token> tokens;
    for (; end < tree.size() && branches[end] == branch; ++end)
      tokens.push_back(end == DraftTree::kRoot ? sequence.tokens.back() : tree[end].token);
    if (branch == kTrunk) {
      write_rows(plan, rules_, sequence,
                 {begin, tokens, begin, lease.table, lease.window_table,
                  spare.state >= 0 ? spare.state : lease.state});
      continue;
    }
    invariant(tree[end - 1].depth <= branch_depth(sequence), "a branch stays within its page");
    std::vector<int> ancestors;
    for (const int node : tree.path_to(tree[first].parent)) {
      if (node != DraftTree::kRoot) ancestors.push_back(branches[node]);
    }
    full.graft(plan.grafts, branch, ancestors);
    windowed.graft(plan.window_grafts, branch, ancestors);
    write_rows(plan, rules_, sequence,
               {begin, tokens, begin, full.table_of(branch), windowed.table_of(branch), -1});
  }
}

StepPlan DraftPlanner::settle(Sequence& sequence, const DraftTree& tree, int node) {
  const PrefixCache::Lease &lease = sequence.lease, &spare = sequence.spare;
  StepPlan rest;
  if (const int branch = branches_of(tree)[node]; branch != kTrunk) {
    const int index = sequence.computed / kPageTokens;
    rest.copies.push_back({PageKind::kFull, spare.table[branch], lease.table[index]});
    if (cache_.has_windows())
      rest.copies.push_back({PageKind::kWindowed, spare.window_table[branch], lease.window_table[index]});
  }
  const int root = sequence.computed - 1;
  sequence.next_output = sequence.computed += tree[node].depth;
  if (lease.state >= 0)
    write_rows(rest, rules_, sequence,
               {root, sequence.computed_tokens().subspan(root), sequence.computed, {}, {}, lease.state});
  give_back(sequence);
  return rest;
}

void DraftPlanner::give_back(Sequence& sequence) {
  cache_.release_spare(sequence.spare);
  cache_.shrink(sequence.lease, pages_for(sequence.computed));
}

}  // namespace turing
