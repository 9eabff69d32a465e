#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.hpp"

namespace turing::tokenizer {

// Finds the tokens that a text starts with.
class Trie {
 public:
  using Node = int32_t;
  static constexpr Node kRoot = 0;
  static constexpr Node kNowhere = -1;

  // Leaves out the `reserved` tokens, which text must never turn into.
  Trie(const Vocabulary& vocabulary, std::span<const Token> reserved);

  Node follow(std::string_view bytes) const;

  // Calls `found(size, token)`, shortest first, for each token spelled by `node` and a start of `text`.
  template <class Found>
  void for_each_match(Node node, std::string_view text, const Found& found) const {
    for (size_t size = 1; size <= text.size() && (node = child(node, text[size - 1])) != kNowhere; ++size)
      if (tokens_[node] != kNoToken) found(size, tokens_[node]);
  }

 private:
  Node child(Node node, char byte) const {
    if (node == kNowhere) return kNowhere;
    const Node first = first_children_[node];
    const size_t index =
        std::string_view(bytes_.data() + first, first_children_[node + 1] - first).find(byte);
    return index == std::string_view::npos ? kNowhere : first + static_cast<Node>(index);
  }

  // By node, breadth first, so a node's children are neighbours and end where the next node's start.
  std::string bytes_;  // the one that leads to it
  std::vector<Token> tokens_;
  std::vector<Node> first_children_;
};

}  // namespace turing::tokenizer
