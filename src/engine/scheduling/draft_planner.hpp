#pragma once

#include "engine/drafting/draft_tree.hpp"
#include "engine/scheduling/sequence.hpp"
#include "engine/scheduling/step_plan.hpp"

namespace turing {

// Lays drafts out in a step, and takes back those that were wrong. Drafts use only memory that nobody holds,
// and have given it all back before the next plan, so they never make a request wait.
//
// A tree comes depth first, and so falls into runs of rows that each follow the one before. The first run is
// the trunk, and goes into the sequence's own pages. Each other is a branch, with one page of its own.
class DraftPlanner {
 public:
  DraftPlanner(PrefixCache& cache, const RowRules& rules) : cache_(cache), rules_(rules) {}

  // How deep a tree's branches may reach. All of these take a sequence whose last token's row is planned.
  static int branch_depth(const Sequence& sequence) { return kPageTokens - sequence.computed % kPageTokens; }

  // Returns for how many positions, up to `depth`, the sequence now has memory. `write` must follow.
  int make_room(Sequence& sequence, int depth);
  // How many branches all the trees of a step may have.
  int spare_pages() const { return cache_.spare_pages(); }

  // Appends a row for each node, in their order. Unless the root is alone, `settle` must follow the step.
  void write(StepPlan& plan, Sequence& sequence, const DraftTree& tree);
  // The tokens down to `node` were right, and the sequence has been extended by them. Returns the copies that
  // must be made at once, and the rows that recurrent state has yet to take in.
  StepPlan settle(Sequence& sequence, const DraftTree& tree, int node);

 private:
  void give_back(Sequence& sequence);

  PrefixCache& cache_;
  RowRules rules_;
};

}  // namespace turing
