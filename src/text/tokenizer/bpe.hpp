#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/spelling.hpp"
#include "text/tokenizer/vocabulary.hpp"

namespace turing::tokenizer {

// Joins two neighbours. The lowest rank goes first, and among equals the leftmost pair.
struct Merge {
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

  Token left = kNoToken;
  Token right = kNoToken;
  Token result = kNoToken;
  int32_t rank = kNever;
};

Merge merge_of(const Vocabulary& vocabulary, std::string_view left, std::string_view right, int32_t rank);
// From the form "left right".
Merge merge_of(const Vocabulary& vocabulary, std::string_view line, int32_t rank);

// Byte-pair encoding of one word: a token for each character, then merges for as long as one applies.
class Bpe {
 public:
  struct Options {
    bool ignore_merges = false;  // a word that is a token needs no merges to reach it
    bool byte_fallback = false;
    Token unknown = kNoToken;  // without one, a character that has no token is left out
    bool fuse_unknown = false;
  };

  struct Rules {
    std::vector<Merge> merges;
    Options options;
  };

  // Text never turns into a `reserved` token, whatever the merges say.
  Bpe(Vocabulary vocabulary, std::span<const Token> reserved, const Rules& rules);

  void encode(std::string_view word, std::vector<Token>& out) const;

 private:
  Token find_ordinary(std::string_view spelling) const;
  size_t slot_of(Token left, Token right) const;
  const Merge& merge_for(Token left, Token right) const { return slots_[slot_of(left, right)]; }
  size_t seam(Token left, Token right) const;

  void append_characters(std::string_view word, std::vector<Token>& out) const;
  bool append_fallback_bytes(std::string_view character, std::vector<Token>& out) const;
  // Both merge in place and return how many tokens remain.
  size_t merge_by_scanning(std::span<Token> tokens) const;
  size_t merge_by_queue(std::span<Token> tokens) const;

  Vocabulary vocabulary_;
  Options options_;
  std::vector<bool> reserved_;
  std::vector<Merge> slots_;    // open addressing by (left, right)
  std::bitset<1 << 16> seams_;  // the pairs of bytes that meet in the middle of some merge
  std::array<Token, kByteAlphabetEnd> low_characters_;
  std::array<Token, 256> fallback_bytes_;
};

}  // namespace turing::tokenizer
