#pragma once

#include <string>

#include "runtime/prompter.hpp"
#include "server/fields.hpp"

// From OpenAI's messages to those that chat templates expect.
namespace turing::server::openai {

// A string, or its parts joined by newlines. Empty when absent.
std::string read_text(Fields& fields, std::string_view name);

// "developer" becomes "system" for a model whose template does not know the word.
std::string read_role(Fields& message, const Prompter& prompter);

// `arguments` may be an object, or the JSON text of one.
Json template_call(const std::string& id, const std::string& name, const Json& arguments);
// Of the `name` and `arguments` in `function`.
Json read_call(const std::string& id, Fields& function);

// Refuses a request that lets the model call a tool.
void refuse_tool_use(Fields& body);

// The field's path if it forbids thinking, which is the only effort that is supported; otherwise empty.
std::string read_reasoning_effort(Fields& fields, std::string_view name);

// Renders with the body's `chat_template_kwargs`.
Request apply_template(Fields& body, Conversation conversation, const std::string& thinking_forbidden_by,
                       const Prompter& prompter);

// The prompt of `messages`, `tools` and the template's options, with the model's own settings.
Request read_conversation(Fields& body, const Prompter& prompter);

}  // namespace turing::server::openai
