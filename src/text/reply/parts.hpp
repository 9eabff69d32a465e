#pragma once

#include <string>
#include <vector>

namespace turing {

// What is new of one tool call.
struct CallPiece {
  int index = 0;          // among the reply's calls, from 0; the pieces of one call come together
  std::string name;       // in its first piece only
  std::string arguments;  // joined, they are always the JSON text of an object
};

// What is new of a reply, or all of it. The parts come in this order, and each is valid UTF-8.
struct ReplyParts {
  std::string thought;
  std::string text;
  std::vector<CallPiece> calls;  // at most one piece for each

  bool empty() const { return thought.empty() && text.empty() && calls.empty(); }

  void append(const ReplyParts& next) {
    thought += next.thought;
    text += next.text;
    for (const CallPiece& piece : next.calls) {
      if (calls.empty() || calls.back().index != piece.index) {
        calls.push_back(piece);
      } else {
        calls.back().arguments += piece.arguments;
      }
    }
  }
};

}  // namespace turing
