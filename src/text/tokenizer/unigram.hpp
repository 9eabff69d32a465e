#pragma once

#include "text/tokenizer/trie.hpp"

namespace turing::tokenizer {

// SentencePiece's unigram encoding of one word: the pieces whose scores have the highest sum. A run of
// characters that have no piece is one unknown token.
class Unigram {
 public:
  struct Rules {
    Token unknown;
    std::vector<double> scores;  // one for each token
  };

  Unigram(const Vocabulary& vocabulary, std::span<const Token> reserved, Rules rules);

  void encode(std::string_view word, std::vector<Token>& out) const;

 private:
  Trie pieces_;
  Rules rules_;
};

}  // namespace turing::tokenizer
