#pragma once

#include <string>

#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// Turns generated tokens into text as they arrive. Every piece is valid UTF-8: a split character waits for
// its last byte, and bytes that make no character become U+FFFD.
class Detokenizer {
 public:
  enum class Start {
    kContinuation,  // the tokens carry a raw prompt on, so every space counts
    kNewText,       // a chat reply: the space that SentencePiece puts before a text is not part of it
  };

  enum class Controls {
    kDropped,
    kSpelled,  // between `kControlLead` and `kControlEnd`, for a parser to find
  };

  explicit Detokenizer(const Tokenizer& tokenizer, Start start = Start::kContinuation,
                       Controls controls = Controls::kDropped);

  std::string push(Token token);
  // U+FFFD if the last character was cut short, otherwise nothing.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  Controls controls_;
  bool drop_space_;
  std::string unfinished_;
};

}  // namespace turing
