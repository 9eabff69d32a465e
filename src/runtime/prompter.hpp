#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "base/error.hpp"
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
  // Parsed, or the reason why it cannot be: a model with a broken template can still complete text.
  using Parsed = std::variant<ChatTemplate, Error>;

  Parsed parse(const std::string& source) const;

  TextAssets text_;
  Request defaults_;
  Parsed template_;
  Parsed tool_template_;
};

}  // namespace turing
