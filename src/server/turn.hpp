#pragma once

#include "runtime/prompter.hpp"

namespace turing::server {

// `thinking_forbidden_by` is the request's field, if one does.
Request prompt_for(Conversation conversation, std::string_view thinking_forbidden_by,
                   const Prompter& prompter);

// The assistant's next turn, as Anthropic and Ollama ask for it: a final message of its own is the start of
// the reply. Borrows messages and tools in the form that chat templates read.
struct Turn {
  const Json& messages;
  const Json* tools = nullptr;
  std::string_view thinking_forbidden_by;
};

Request prompt_for(const Turn& turn, const Prompter& prompter);

}  // namespace turing::server
