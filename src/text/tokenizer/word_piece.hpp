#pragma once

#include "text/tokenizer/trie.hpp"

namespace turing::tokenizer {

// BERT's encoding of one word: the longest piece that fits, again and again. A word that pieces cannot
// spell is one unknown token.
class WordPiece {
 public:
  struct Rules {
    Token unknown;
    std::string continuation = "##";  // opens the spelling of each piece but a word's first
    size_t max_characters = 100;      // a longer word is unknown
  };

  WordPiece(const Vocabulary& vocabulary, std::span<const Token> reserved, const Rules& rules);

  void encode(std::string_view word, std::vector<Token>& out) const;

 private:
  bool append_pieces(std::string_view word, std::vector<Token>& out) const;

  Trie pieces_;
  Trie::Node continuations_;
  Token unknown_;
  size_t max_characters_;
};

}  // namespace turing::tokenizer
