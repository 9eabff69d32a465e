#include "text/tokenizer/detokenizer.hpp"

#include <utility>

#include "base/text.hpp"

namespace turing {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

}  // namespace

Detokenizer::Detokenizer(const Tokenizer& tokenizer, Start start, Controls controls)
    : tokenizer_(&tokenizer),
      controls_(controls),
      drop_space_(start == Start::kNewText && tokenizer.adds_leading_space()) {}

std::string Detokenizer::push(Token token) {
  std::string_view bytes = tokenizer_->bytes(token);
  if (bytes.empty()) return "";
  if (tokenizer_->is_control(token)) {
    if (controls_ == Controls::kDropped) return "";
    drop_space_ = false;
    return finish() + kControlLead + std::string(bytes) + kControlEnd;
  }
  if (std::exchange(drop_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  unfinished_ += bytes;

  std::string text;
  size_t offset = 0;
  while (offset < unfinished_.size()) {
    const Character character = character_at(unfinished_, offset);
    if (character.state == Character::State::kUnfinished) break;
    if (character.state == Character::State::kValid) {
      text.append(unfinished_, offset, character.size);
    } else {
      text += kReplacement;
    }
    offset += character.size;
  }
  unfinished_.erase(0, offset);
  return text;
}

std::string Detokenizer::finish() {
  return std::string(std::exchange(unfinished_, "").empty() ? "" : kReplacement);
}

}  // namespace turing
