#pragma once

#include "runtime/prompter.hpp"
#include "server/fields.hpp"

namespace turing::server {

// The assistant's next turn, as Anthropic and Ollama ask for it: a final message of its own is the start of
// the reply. Borrows messages and tools in the form that chat templates read.
struct Turn {
  const Json& messages;
  const Json* tools = nullptr;
  Demands demands;
};

Request prompt_for(const Turn& turn, const Prompter& prompter);

// Refuses a tool whose schema has another API's name instead of `own`, since it would go unenforced.
void check_schema_name(Fields& tool, std::string_view own);

}  // namespace turing::server
