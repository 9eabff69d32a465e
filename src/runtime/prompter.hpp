#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/request.hpp"
#include "text/chat/chat_template.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// Makes requests, with the model's own defaults, out of text. Immutable, so any thread may use it while
// another steps the engine.
class Prompter {
 public:
  Prompter(TextAssets text, Request defaults);

  const Tokenizer& tokenizer() const { return *text_.tokenizer; }
  bool can_chat() const { return !text_.chat_template.empty(); }

  // Asks the model to continue `text`.
  Request complete(std::string_view text) const;
  // Asks for the assistant's next message.
  Request chat(const Conversation& conversation) const;

 private:
  TextAssets text_;
  Request defaults_;
  std::optional<ChatTemplate> template_;
  std::string why_no_template_ = "the model has no chat template";
};

}  // namespace turing
