#pragma once

#include <span>
#include <vector>

#include "base/function_ref.hpp"
#include "engine/drafting/draft.hpp"
#include "engine/reply.hpp"

namespace turing {

// All the drafters' trees for one request, as one, and the choice of the nodes that a step checks.
class Candidates {
 public:
  struct Limits {
    int tokens;
    int children;      // of a node
    int branch_depth;  // how deep nodes off the trunk may lie
  };

  // What all requests of a step share.
  struct Budget {
    int tokens;
    int branches;
    FunctionRef<float(int tokens)> cost;  // of the step with that many
    float sure_tokens;                    // that it gives without any
  };

  explicit Candidates(const Limits& limits) : limits_(limits) {}

  void add(const DraftTree& tree, DrafterKind source);

  // Takes the likeliest nodes, as many as give the most tokens for the cost. Returns that ratio.
  static float choose(std::span<Candidates> all, const Budget& budget);
  // The chosen nodes, less those that the reply's grammar rules out or has not judged by the deadline.
  Draft draft(const Reply& reply, Deadline deadline) const;

 private:
  struct Node {
    Token token = 0;
    int parent = DraftTree::kNone;
    int depth = 0;
    float odds = 0;  // against a token that nobody offered
    float surest = 0;
    DrafterKind source{};
    float reach = 1;
    bool is_trunk = false;
    bool is_taken = false;
    std::vector<int> children;  // that are taken, in that order
  };

  void weigh();
  // The likeliest node that may be taken next, or `kNone`.
  int best(bool may_branch) const;
  // Returns whether it opens a branch.
  bool take(int node);
  void copy_children(Draft& draft, int from, int to, const Reply& reply, Deadline deadline) const;

  Limits limits_;
  std::vector<Node> nodes_{{.is_trunk = true, .is_taken = true}};
  int taken_ = 0;
};

}  // namespace turing
