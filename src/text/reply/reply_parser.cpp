#include "text/reply/reply_parser.hpp"

#include <algorithm>
#include <utility>

namespace turing {
namespace {

using Start = ReplyForm::Start;
using Answer = ReplyForm::Answer;

std::string_view without_last_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

}  // namespace

Start start_after(const ReplySyntax& unspelled, std::string_view prompt) {
  if (!unspelled.thought) return Start::kBeforeAnswer;
  const ThoughtSyntax& thought = *unspelled.thought;
  const auto ends_with = [&](const Mark& mark) {
    return !mark.empty() && without_last_space(prompt).ends_with(usual_text(mark));
  };
  if (ends_with(thought.open)) return Start::kInThought;
  if (ends_with(thought.answer_open)) return Start::kInAnswer;
  return ends_with(thought.close) && !thought.close_starts_turns ? Start::kBeforeAnswer
                                                                 : Start::kBeforeThought;
}

ReplyParser::ReplyParser(ReplyForm form) : form_(std::move(form)) {
  if (form_.start == Start::kInAnswer) state_ = State::kAnswer;
  if (form_.syntax == nullptr) return;
  if (const auto& thought = form_.syntax->thought) {
    if (form_.start == Start::kBeforeThought) thought_open_ = thought->open;
    if (form_.start == Start::kInThought) state_ = State::kThought;
    thought_close_ = thought->close;
    answer_open_ = thought->answer_open;
    answer_close_ = thought->answer_close;
    if (thought->close_starts_turns && form_.answer == Answer::kFree) next_message_ = thought->close;
    drops_space_ = in_thought() || (form_.start == Start::kBeforeAnswer && form_.answer == Answer::kFree);
  }
  if (form_.tools.empty()) return;
  const CallSyntax& calls = form_.syntax->calls;
  opening_call_ = joined(calls.open, calls.header);
  if (form_.answer == Answer::kFree) call_after_text_ = opening_call_;
  if (calls.may_start_bare)
    opening_call_.insert(opening_call_.end(), calls.header.begin(), calls.header.end());
  next_call_ = joined(calls.separator, calls.header);
}

ReplyParts ReplyParser::push(std::string_view text) {
  ReplyParts parts;
  scanner_.append(text);
  read(parts);
  return parts;
}

ReplyParts ReplyParser::finish(bool cut_short) {
  ReplyParts parts;
  scanner_.end(cut_short);
  read(parts);
  if (!awaited_tool_.empty()) begin_call(awaited_tool_, parts);
  if (state_ == State::kArguments) {
    std::string json;
    arguments_->close(json);
    add_arguments(json, parts);
  }
  if (calls_ > 0 || form_.must_call) return parts;
  if (form_.answer == Answer::kJson) {
    parts.text += json_answer_.has_begun() ? json_answer_.closing() : form_.empty_answer;
  } else if (!in_thought() && !drops_space_ && scanner_.rest().empty()) {
    parts.text += space_;
  }
  return parts;
}

void ReplyParser::read(ReplyParts& parts) {
  awaited_tool_.clear();
  for (bool goes_on = true; goes_on;) {
    switch (state_) {
      case State::kOpening: goes_on = read_opening(parts); break;
      case State::kThought: goes_on = read_thought(parts); break;
      case State::kAnswer: goes_on = read_answer(parts); break;
      case State::kArguments: goes_on = read_arguments(parts); break;
      case State::kAfterCall: goes_on = read_next_call(parts); break;
    }
  }
}

bool ReplyParser::go(State state) {
  state_ = state;
  space_.clear();
  return true;
}

bool ReplyParser::read_opening(ReplyParts& parts) {
  if (!thought_open_.empty() || !opening_call_.empty() || !answer_open_.empty() || drops_space_) {
    space_ += scanner_.take_space();
    if (scanner_.rest().empty()) return false;
  }
  const Scanner::Found found = scanner_.peek({&thought_open_, &opening_call_, &answer_open_}, form_.tools);
  if (found.must_wait) {
    awaited_tool_ = found.name;
    return false;
  }
  scanner_.skip(found.size);
  if (found.mark == &opening_call_) return begin_call(found.name, parts);
  if (found.mark == &thought_open_) {
    drops_space_ = true;
    return go(State::kThought);
  }
  if (drops_space_ || found.mark == &answer_open_) space_.clear();
  drops_space_ = false;
  thought_open_.clear();
  state_ = State::kAnswer;
  return true;
}

bool ReplyParser::read_thought(ReplyParts& parts) {
  std::string text;
  const bool has_ended = scanner_.read_until({&thought_close_}, text).mark != nullptr;
  if (drops_space_) text.erase(0, text.find_first_not_of(kWhiteSpace));
  drops_space_ = has_ended || (drops_space_ && text.empty());
  add_up_to_space(text, parts.thought);
  if (has_ended && next_message_.empty()) thought_open_.clear();
  return has_ended && go(State::kOpening);
}

bool ReplyParser::read_answer(ReplyParts& parts) {
  if (form_.answer == Answer::kJson) {
    scanner_.read_json(json_answer_, parts.text);
    scanner_.skip(scanner_.rest().size());
    return false;
  }
  std::string text;
  const Scanner::Found found =
      scanner_.read_until({&call_after_text_, &answer_close_, &next_message_}, text, form_.tools);
  add_up_to_space(text, parts.text);
  if (call_after_text_.empty() || found.mark == &next_message_) parts.text += std::exchange(space_, "");
  if (found.mark == &call_after_text_) return begin_call(found.name, parts);
  if (found.mark == &next_message_) state_ = State::kOpening;
  if (found.must_wait) awaited_tool_ = found.name;
  return found.mark != nullptr;
}

bool ReplyParser::read_arguments(ReplyParts& parts) {
  std::string json;
  const bool have_ended = arguments_->read(scanner_, json);
  if (have_ended) arguments_->close(json);
  add_arguments(json, parts);
  return have_ended && go(State::kAfterCall);
}

// Only markup follows a call, so all but the next header can be passed over.
bool ReplyParser::read_next_call(ReplyParts& parts) {
  std::string markup;
  const Scanner::Found found = scanner_.read_until({&next_call_}, markup, form_.tools);
  if (found.must_wait) awaited_tool_ = found.name;
  return found.mark != nullptr && begin_call(found.name, parts);
}

bool ReplyParser::begin_call(std::string_view name, ReplyParts& parts) {
  arguments_ =
      argument_reader(form_, static_cast<int>(std::ranges::find(form_.tools, name) - form_.tools.begin()));
  parts.calls.push_back({.index = calls_++, .name = std::string(name)});
  return go(State::kArguments);
}

void ReplyParser::add_up_to_space(std::string_view text, std::string& out) {
  const std::string_view solid = without_last_space(text);
  if (!solid.empty()) out.append(std::exchange(space_, "")).append(solid);
  space_ += text.substr(solid.size());
}

void ReplyParser::add_arguments(std::string_view json, ReplyParts& parts) const {
  if (json.empty()) return;
  if (parts.calls.empty()) parts.calls.push_back({.index = calls_ - 1});
  parts.calls.back().arguments += json;
}

}  // namespace turing
