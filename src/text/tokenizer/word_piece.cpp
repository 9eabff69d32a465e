#include "text/tokenizer/word_piece.hpp"

#include <algorithm>

namespace turing::tokenizer {

WordPiece::WordPiece(const Vocabulary& vocabulary, std::span<const Token> reserved, const Rules& rules)
    : pieces_(vocabulary, reserved),
      continuations_(pieces_.follow(rules.continuation)),
      unknown_(rules.unknown),
      max_characters_(rules.max_characters) {}

void WordPiece::encode(std::string_view word, std::vector<Token>& out) const {
  const size_t characters = std::ranges::count_if(word, [](char byte) { return (byte & 0xC0) != 0x80; });
  const size_t start = out.size();
  if (characters <= max_characters_ && append_pieces(word, out)) return;
  out.resize(start);
  out.push_back(unknown_);
}

bool WordPiece::append_pieces(std::string_view word, std::vector<Token>& out) const {
  for (Trie::Node from = Trie::kRoot; !word.empty(); from = continuations_) {
    size_t longest = 0;
    Token piece = kNoToken;
    pieces_.for_each_match(from, word, [&](size_t size, Token token) { longest = size, piece = token; });
    if (longest == 0) return false;
    out.push_back(piece);
    word.remove_prefix(longest);
  }
  return true;
}

}  // namespace turing::tokenizer
