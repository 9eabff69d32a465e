#pragma once

#include "engine/event.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing::cli {

// Shows one reply while it grows: the thought on standard error and the answer on standard output, or else
// a JSON line for each token.
class ReplyPrinter {
 public:
  ReplyPrinter(const Tokenizer& tokenizer, bool has_scores)
      : tokenizer_(tokenizer), has_scores_(has_scores) {}

  void add(const Sampled& sampled);
  // Ends the last line.
  void finish();

  const ReplyParts& reply() const { return reply_; }

 private:
  void end_thought();

  const Tokenizer& tokenizer_;
  bool has_scores_;
  ReplyParts reply_;
};

}  // namespace turing::cli
