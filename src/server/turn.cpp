#include "server/turn.hpp"

#include <nlohmann/json.hpp>

#include "server/problem.hpp"

namespace turing::server {

Request prompt_for(Conversation conversation, std::string_view thinking_forbidden_by,
                   const Prompter& prompter) {
  if (thinking_forbidden_by.empty()) return prompter.chat(conversation);
  Json variables = conversation.variables != nullptr ? *conversation.variables : Json();
  variables["enable_thinking"] = false;
  conversation.variables = &variables;
  Request request = prompter.chat(conversation);
  if (request.reasoning && request.reasoning->open.empty()) {
    const std::string field(thinking_forbidden_by);
    throw Problem(400, field + " cannot be switched off: this model's template always opens a thought", "",
                  field);
  }
  return request;
}

Request prompt_for(const Turn& turn, const Prompter& prompter) {
  const Json& messages = turn.messages;
  const bool is_begun = !messages.empty() && messages.back()["role"] == "assistant";
  if (is_begun && messages.back().contains("tool_calls")) {
    throw Problem(400, "messages ends with a tool call, but needs its result after it", "", "messages");
  }
  // Chat programs append an empty message to fill. Templates write that otherwise than a new turn.
  const bool is_blank = is_begun && messages.back().value("content", "").empty() &&
                        !messages.back().contains("reasoning_content");
  const Json earlier = is_blank ? Json(messages.begin(), messages.end() - 1) : Json();

  const Conversation conversation{.messages = is_blank ? earlier : messages,
                                  .tools = turn.tools,
                                  .continue_final_message = is_begun && !is_blank};
  return prompt_for(conversation, turn.thinking_forbidden_by, prompter);
}

}  // namespace turing::server
