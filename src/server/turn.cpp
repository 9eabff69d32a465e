#include "server/turn.hpp"

#include <nlohmann/json.hpp>

#include "server/problem.hpp"

namespace turing::server {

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
  return prompter.chat(conversation, turn.demands);
}

void check_schema_name(Fields& tool, std::string_view own) {
  if (tool.find(own) != nullptr) return;
  for (const char* other : {"parameters", "input_schema", "inputSchema"}) {
    if (tool.find(other) != nullptr) tool.refuse(other, fmt::format("is called {} in this API", own));
  }
}

}  // namespace turing::server
