#pragma once

#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.hpp"
#include "base/token.hpp"
#include "text/marked_text.hpp"
#include "text/tokenizer/normalizer.hpp"

namespace turing::tokenizer {

// A token that is found by its spelling, before the text around it is cut into words.
struct AddedToken {
  // Only a template may write these: control tokens, and markup such as `<tool_call>`.
  bool is_reserved() const;

  Token id;
  std::string content;
  bool special = false;
  bool normalized = false;   // found in the normalised text instead of the original
  bool single_word = false;  // not found inside a word
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;       // takes the white space after it
};

// Whether a spelling is a tag in angle or square brackets, other than an HTML element's.
bool looks_like_markup(std::string_view spelling);

class AddedTokenFinder {
 public:
  // Finds those of `tokens` that are not `normalized`, or, given a normalizer, those that are.
  AddedTokenFinder(std::span<const AddedToken> tokens, const Normalizer* normalizer);

  // Walks the text in order, taking the longest spelling at the leftmost place. A reserved token that
  // touches a quoted range does not count.
  void split(const MarkedText& text, FunctionRef<void(MarkedText::Range)> on_text,
             FunctionRef<void(Token)> on_token) const;

 private:
  struct Entry {
    std::string spelling;
    size_t prefix_bytes;  // what the normalizer put in front; a message may supply these
    bool reserved;
    AddedToken token;
  };

  const Entry* longest_at(const MarkedText& text, size_t offset) const;

  std::vector<Entry> entries_;  // sorted by spelling
  std::bitset<256> first_bytes_;
};

// The first quoted range that ends after `offset`, and all that follow it.
std::span<const MarkedText::Range> quoted_from(const MarkedText& text, size_t offset);

}  // namespace turing::tokenizer
