#pragma once

#include <vector>

#include "base/token.hpp"

namespace turing {

// Guesses at how a sequence goes on. The root stands for its last token, and a node comes after its parent.
class DraftTree {
 public:
  static constexpr int kRoot = 0;
  static constexpr int kNone = -1;

  struct Node {
    Token token = 0;
    int parent = kNone;
    int depth = 0;
    float chance = 1;  // that the token is right if its parent's is
    float reach = 1;   // that it and all its ancestors are
  };

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int node) const { return nodes_[node]; }

  int add(int parent, Token token, float chance) {
    nodes_.push_back({token, parent, nodes_[parent].depth + 1, chance, nodes_[parent].reach * chance});
    return size() - 1;
  }

  // Or `kNone`.
  int child(int parent, Token token) const {
    for (int node = parent + 1; node < size(); ++node) {
      if (nodes_[node].parent == parent && nodes_[node].token == token) return node;
    }
    return kNone;
  }

  // From the root to `node`, with both.
  std::vector<int> path_to(int node) const {
    std::vector<int> path(nodes_[node].depth + 1);
    for (; node != kNone; node = nodes_[node].parent) path[nodes_[node].depth] = node;
    return path;
  }

 private:
  std::vector<Node> nodes_{1};
};

}  // namespace turing
