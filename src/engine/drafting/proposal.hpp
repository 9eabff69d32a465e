#pragma once

#include <span>
#include <vector>

#include "engine/drafting/acceptance.hpp"
#include "engine/drafting/draft_tree.hpp"
#include "engine/reply.hpp"

namespace turing {

// What every drafter is told of a request that is about to decode.
struct Inquiry {
  RequestId request;
  std::span<const Token> tokens;   // the last is the tree's root, whose position is `tokens.size() - 1`
  std::span<const int32_t> pages;  // full ones, which cover `depth` positions after the root
  int depth;                       // at least 1
  const Reply& reply;
  Deadline deadline;  // of any wait for the reply's masks
  int vocabulary;
  int most_children;
  bool gates_by_entropy;
  Logits& scratch;
  std::string_view scope;  // of the prefix cache; nothing that was read in one may show in another
};

// One drafter's tree for one step, and the rules by which it grows. A drafter with logits does
//
//   for (int node = DraftTree::kRoot; node != DraftTree::kNone; node = proposal.next_to_extend())
//     proposal.add_likeliest(node, logits_after(node));
//
// and one with keys and values of its own, which hold only a chain, takes `next_in_chain` instead.
class Proposal : public Inquiry {
 public:
  // `price` is what one more node costs to make and to check, in tokens.
  Proposal(const Inquiry& inquiry, const Acceptance& acceptance, float price);

  const DraftTree& tree() const { return tree_; }

  // `estimate` is the drafter's own, of the node's chance; the tree has it corrected by the running
  // acceptance. Returns `kNone` for a node that is too deep, or whose token cannot be drafted.
  int add(int parent, Token token, float estimate);
  // Adds the likeliest few, by the same luck that the model's own draw will have. `logits` are the host's,
  // and stand for `tokens`, or else for the first tokens of the vocabulary.
  void add_likeliest(int parent, std::span<const float> logits, std::span<const Token> tokens = {});

  // Whether its children are likely to pay for themselves.
  bool is_worth_extending(int node) const;
  // The likeliest such node that has not been extended, or `kNone`.
  int next_to_extend() const;
  // `parent`'s likeliest child if that is such a node, or `kNone`.
  int next_in_chain(int parent) const;

  // By node.
  const std::vector<float>& estimates() const { return estimates_; }
  int extensions() const { return extensions_; }

 private:
  const Acceptance& acceptance_;
  float price_;
  DraftTree tree_;
  std::vector<float> estimates_{1};
  std::vector<int> deepest_;  // by node: the depth that its descendants may reach; 0 once it is extended
  int extensions_ = 0;
};

}  // namespace turing
