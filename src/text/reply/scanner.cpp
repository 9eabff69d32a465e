#include "text/reply/scanner.hpp"

#include "text/reply/json_stream.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

void Scanner::append(std::string_view text) {
  buffer_.erase(0, offset_);
  whole_ -= offset_;
  offset_ = 0;
  for (const char byte : text) {
    if (byte == kControlEnd && !in_control_token_) continue;
    if (byte == kControlLead || byte == kControlEnd) in_control_token_ = byte == kControlLead;
    buffer_ += byte;
    if (!in_control_token_) whole_ = buffer_.size();
  }
}

std::string_view Scanner::take_space() {
  const std::string_view space = rest().substr(0, rest().find_first_not_of(kWhiteSpace));
  skip(space.size());
  return space;
}

bool Scanner::skip_control_token() {
  if (!rest().starts_with(kControlLead)) return false;
  skip(rest().find(kControlEnd) + 1);
  return true;
}

Scanner::Found Scanner::peek(Marks marks, Names names) const {
  Found found, awaited;
  for (const Mark* mark : marks) {
    const Match next = match(*mark, rest(), names);
    if (next.is_open &&
        (ending_ == Ending::kNotYet || (ending_ == Ending::kCut && next.size.value_or(0) == 0))) {
      awaited = {.must_wait = true, .name = next.name.empty() ? awaited.name : next.name};
    } else if (next.size > 0 && (found.mark == nullptr || next.size < found.size)) {
      found = {.mark = mark, .size = next.size.value_or(0), .name = next.name};
    }
  }
  return found.mark != nullptr ? found : awaited;
}

Scanner::Found Scanner::read_until(Marks marks, std::string& text, Names names) {
  while (!rest().empty()) {
    const Found found = peek(marks, names);
    skip(found.size);
    if (found.mark != nullptr || found.must_wait) return found;
    if (!skip_control_token()) text += buffer_[offset_++];
  }
  return {};
}

void Scanner::read_json(JsonStream& json, std::string& out) {
  while (!rest().empty() && !json.has_ended()) {
    if (!rest().starts_with(kControlLead) || json.is_whole()) {  // a control token ends a number
      skip(json.push(rest().substr(0, 1), out));
    } else {
      skip_control_token();
    }
  }
}

std::string without_control_tokens(std::string_view text) {
  Scanner scanner;
  scanner.append(text);
  std::string plain;
  scanner.read_until({}, plain);
  return plain;
}

}  // namespace turing
