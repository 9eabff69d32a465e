#pragma once

#include "text/reply/arguments.hpp"
#include "text/reply/form.hpp"
#include "text/reply/json_stream.hpp"
#include "text/reply/parts.hpp"
#include "text/reply/scanner.hpp"

namespace turing {

// Whether the end of a rendered prompt has opened a thought, closed one, opened the answer, or none of these.
ReplyForm::Start start_after(const ReplySyntax& unspelled, std::string_view prompt);

// Splits a reply into thought, text and calls as it arrives, in linear time. The joined parts are the same
// however the reply was split, and only what may be markup, or white space next to it, is held back.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyForm form);

  // Whole characters, and control tokens as `spell` writes them.
  ReplyParts push(std::string_view text);
  // Closes JSON that is open. After a cut, what may be the start of markup is dropped.
  ReplyParts finish(bool cut_short);

  bool in_thought() const { return state_ == State::kThought; }

 private:
  enum class State : uint8_t { kOpening, kThought, kAnswer, kArguments, kAfterCall };

  void read(ReplyParts& parts);
  // Each returns whether the state changed.
  bool read_opening(ReplyParts& parts);
  bool read_thought(ReplyParts& parts);
  bool read_answer(ReplyParts& parts);
  bool read_arguments(ReplyParts& parts);
  bool read_next_call(ReplyParts& parts);
  bool begin_call(std::string_view name, ReplyParts& parts);
  bool go(State state);

  void add_up_to_space(std::string_view text, std::string& out);
  void add_arguments(std::string_view json, ReplyParts& parts) const;

  ReplyForm form_;
  // A mark that this reply cannot hold has no ways.
  Mark thought_open_;
  Mark thought_close_;
  Mark answer_open_;
  Mark answer_close_;
  Mark next_message_;  // where every part of a reply is a message with an opening of its own
  Mark opening_call_;
  Mark call_after_text_;
  Mark next_call_;

  Scanner scanner_;
  State state_ = State::kOpening;
  std::string space_;         // dropped if markup follows
  bool drops_space_ = false;  // before the thought's or the answer's first text
  std::string awaited_tool_;  // of a header that has not fully arrived
  JsonStream json_answer_;
  std::unique_ptr<ArgumentReader> arguments_;
  int calls_ = 0;
};

}  // namespace turing
