#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "text/grammar/grammar.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing::grammar {

// A bit for each token, from the lowest of the first word.
using TokenMask = std::vector<uint64_t>;

inline bool allows(const TokenMask& mask, Token token) {
  return token / 64 < std::ssize(mask) && (mask[token / 64] >> token % 64 & 1) != 0;
}

// A vocabulary, arranged to find all the tokens that a state takes. Immutable.
class TokenIndex {
 public:
  // Borrows the tokenizer.
  explicit TokenIndex(const Tokenizer& tokenizer);

  // As a grammar reads it: a control token stands between `kControlLead` and `kControlEnd`.
  std::string spelling(Token token) const;
  int longest_spelling() const { return longest_; }
  TokenMask allowed(Grammar& grammar, Language state) const;

 private:
  struct Entry {
    std::string spelling;
    Token token;
    int plain_length;  // `kNotPlain` unless it is a few plain characters
  };

  // Nodes lie in the order of a walk, each before its descendants.
  class Trie {
   public:
    Trie() = default;
    explicit Trie(std::vector<Entry> entries);

    // Passes over tokens of up to `known` plain characters.
    void add_allowed(Grammar& grammar, Language state, int known, int longest, TokenMask& mask) const;

   private:
    struct Node {
      uint8_t byte;
      uint8_t plain_length;  // the largest here and below
      uint16_t depth;
      int32_t end;          // of its descendants
      int32_t first_token;  // its own run up to the next node's
    };

    std::vector<Node> nodes_;  // and one more, for `first_token`
    std::vector<Token> tokens_;
  };

  const Tokenizer& tokenizer_;
  int longest_ = 0;
  std::vector<TokenMask> plain_up_to_;  // by the number of characters
  Trie plain_;
  Trie others_;
};

}  // namespace turing::grammar
