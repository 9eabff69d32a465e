#include "server/openai/messages.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/problem.hpp"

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

Fields function_of(Fields& owner) {
  owner.allow_only("type", R"("function")");
  std::optional<Fields> function = owner.object("function");
  if (!function) owner.refuse("function", "is required");
  return *std::move(function);
}

// Other fields stay, for the template to show or not: `name`, `reasoning_content` and a model's own.
Json read_message(Fields& fields, const Prompter& prompter) {
  Json message = fields.json();
  const std::string role = read_role(fields, prompter);
  if (role != "assistant" && fields.find("content") == nullptr) fields.refuse("content", "is required");
  message["role"] = role;
  message["content"] = read_text(fields, fields.find("content") != nullptr ? "content" : "refusal");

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

// Whole, and in the order of its keys, because the model reads the schemas.
const Json* read_tools(Fields& body) {
  std::vector<Fields> tools = body.objects("tools");
  for (Fields& tool : tools) function_of(tool).require<std::string>("name");
  return tools.empty() ? nullptr : body.find("tools");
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

void refuse_tool_use(Fields& body) {
  const Json* choice = body.find("tool_choice");
  if (choice != nullptr && *choice == "none") return;
  if (choice != nullptr && *choice != "auto")
    body.refuse("tool_choice", R"(is not supported, except as "none")");
  if (!body.objects("tools").empty())
    body.refuse("tools", R"(is not supported, except with tool_choice "none")");
}

std::string read_reasoning_effort(Fields& fields, std::string_view name) {
  fields.allow_only(name, R"("none")");
  return fields.find(name) != nullptr ? fields.path_of(name) : "";
}

Request apply_template(Fields& body, Conversation conversation, const std::string& thinking_forbidden_by,
                       const Prompter& prompter) {
  const std::optional<Fields> given = body.object("chat_template_kwargs");
  Json variables = given ? given->json() : Json::object();
  conversation.variables = &variables;
  Demands demands;
  if (!thinking_forbidden_by.empty()) variables["enable_thinking"] = false;
  return prompter.chat(conversation, demands);
}

Request read_conversation(Fields& body, const Prompter& prompter) {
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
  return apply_template(body, conversation, read_reasoning_effort(body, "reasoning_effort"), prompter);
}

}  // namespace turing::server::openai
