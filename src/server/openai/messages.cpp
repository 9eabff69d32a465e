#include "server/openai/messages.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/effort.hpp"
#include "server/openai/formats.hpp"
#include "server/openai/tools.hpp"

namespace turing::server::openai {
namespace {

constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};
constexpr std::string_view kTextParts[] = {"text", "input_text", "output_text", "reasoning_text",
                                           "summary_text"};

std::string read_part(Fields& part) {
  const auto type = part.require<std::string>("type");
  if (type == "refusal") return part.require<std::string>("refusal");
  if (std::ranges::count(kTextParts, type) == 0) {
    part.refuse("type", fmt::format("is '{}', but only text is supported", printable(type)));
  }
  return part.require<std::string>("text");
}

// Other fields stay, for the template to show or not: `name`, `reasoning_content` and a model's own.
Json read_message(Fields& fields, const Prompter& prompter) {
  Json message = fields.json();
  const std::string role = read_role(fields, prompter);
  if (role != "assistant" && fields.find("content") == nullptr) fields.refuse("content", "is required");
  message["role"] = role;
  message["content"] = read_text(fields, fields.find("content") != nullptr ? "content" : "refusal");
  if (const Json* thought = fields.find("reasoning"); thought != nullptr && thought->is_string()) {
    if (fields.find("reasoning_content") == nullptr) message["reasoning_content"] = *thought;
    message["reasoning"] = nullptr;
  }

  Json calls;
  for (Fields& call : fields.objects("tool_calls")) {
    Fields function = function_of(call);
    calls.push_back(read_call(call.get<std::string>("id").value_or(""), function));
  }
  message["tool_calls"] = std::move(calls);  // null, which templates never see, when there are none
  fields.allow_only("audio", "null");
  fields.allow_only("function_call", "null");
  fields.allow_only("images", "[]");
  return message;
}

}  // namespace

std::string read_text(Fields& fields, std::string_view name) {
  const Json* content = fields.find(name);
  if (content == nullptr || !content->is_array()) return fields.get<std::string>(name).value_or("");
  std::string text;
  const char* separator = "";
  for (Fields& part : fields.objects(name))
    text.append(std::exchange(separator, "\n")).append(read_part(part));
  return text;
}

std::string read_role(Fields& message, const Prompter& prompter) {
  const auto role = message.require<std::string>("role");
  if (std::ranges::count(kRoles, role) == 0) {
    message.refuse("role", fmt::format("is '{}', but must be system, developer, user, assistant or tool",
                                       printable(role)));
  }
  return role == "developer" && prompter.chat_template().find(role) == std::string::npos ? "system" : role;
}

Json template_call(const std::string& id, const std::string& name, const Json& arguments) {
  Json function = {{"name", name}, {"arguments", arguments}};
  if (arguments.is_string()) {
    const auto& text = arguments.get_ref<const std::string&>();
    // A call that was cut short stays text: it would otherwise fail every later turn of its conversation.
    if (text.empty() || Json::accept(text)) {
      function["arguments"] =
          text.empty() ? Json::object() : parse_json(text, "the text of a tool call's arguments");
    }
  }
  return {{"id", id}, {"type", "function"}, {"function", std::move(function)}};
}

Json read_call(const std::string& id, Fields& function) {
  const Json* arguments = function.find("arguments");
  return template_call(id, function.require<std::string>("name"),
                       arguments != nullptr ? *arguments : Json::object());
}

Request apply_template(Call& call, Conversation conversation, Demands demands, const Prompter& prompter) {
  Fields& body = call.body();
  Thinking& thinking = demands.thinking;
  if (std::optional<Fields> variables = body.object("chat_template_kwargs")) {
    conversation.variables = &variables->json();
    if (!thinking.enabled.has_value()) thinking.enabled = variables->get<bool>("enable_thinking");
  }
  const int budget = body.get<int>("thinking_token_budget").value_or(-1);
  if (budget < -1) body.refuse("thinking_token_budget", "must be at least 0, or -1 for none");
  if (budget >= 0) thinking.budget = budget;
  call.add_named_effort(thinking);
  return prompter.chat(conversation, demands);
}

Request read_conversation(Call& call, const Prompter& prompter) {
  Fields& body = call.body();
  Json messages = Json::array();
  for (Fields& message : body.objects("messages")) messages.push_back(read_message(message, prompter));
  if (messages.empty()) body.refuse("messages", "must hold at least one message");

  Conversation conversation{.messages = messages, .tools = read_tools(body)};
  body.read("continue_final_message", conversation.continue_final_message);
  conversation.add_generation_prompt = !conversation.continue_final_message;
  body.read("add_generation_prompt", conversation.add_generation_prompt);
  if (conversation.continue_final_message && conversation.add_generation_prompt) {
    body.refuse("continue_final_message", "and add_generation_prompt cannot both be true");
  }
  body.allow_only("add_special_tokens", "false");
  body.allow_only("chat_template", "null");
  const auto name_of = [](Fields& tool) {
    return std::vector{function_of(tool).require<std::string>("name")};
  };
  const AskedFormat asked = read_format(body);
  return apply_template(
      call, conversation,
      {asked.format, read_tool_choice(body, name_of), read_effort(body, "reasoning_effort")}, prompter);
}

}  // namespace turing::server::openai
