#pragma once

#include <span>
#include <vector>

#include "base/token.hpp"

namespace turing {

class ChatTemplate;
class Tokenizer;

// Finds `Request::boundaries` in a chat's prompt, by the tokens with which its template opens messages. Those
// are learnt from sample conversations, so a request is neither rendered nor tokenized a second time.
class BoundaryFinder {
 public:
  // Finds none.
  BoundaryFinder() = default;
  BoundaryFinder(const ChatTemplate& layout, const Tokenizer& tokenizer);

  // Where the user's first message begins, where the last one begins and ends, and where the prefix of the
  // reply that is asked for begins.
  std::vector<int> find(std::span<const Token> prompt) const;

 private:
  // Each is empty if the template has no such thing.
  std::vector<Token> question_;
  std::vector<Token> result_;  // of a tool, where that starts as a question does
  std::vector<Token> reply_;   // from the end of a question's text, as far as later turns keep it
};

}  // namespace turing
