#include "text/chat/tool_text.hpp"

#include <nlohmann/json.hpp>

#include "text/chat/content.hpp"
#include "text/reply/mark.hpp"

namespace turing {
namespace {

std::string written(const Mark& mark, std::string_view name = "", std::string_view id = "") {
  return markup(usual_text(mark, kMarkupEnd + std::string(name) + kMarkupStart, id));
}

std::string bare_text(const Json& value, const std::string& quote) {
  if (value.is_string()) return quote + value.get<std::string>() + quote;
  if (!value.is_structured()) return value.dump();
  std::string text;
  for (const auto& entry : value.items()) {
    text += (text.empty() ? "" : ",") + (value.is_object() ? entry.key() + ":" : "");
    text += bare_text(entry.value(), quote);
  }
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

std::string arguments_text(const CallSyntax& syntax, const Json& arguments) {
  if (!arguments.is_object()) return arguments.is_string() ? arguments.get<std::string>() : "{}";
  if (syntax.arguments == CallSyntax::Arguments::kJson) return json_text(arguments);
  if (syntax.arguments == CallSyntax::Arguments::kBareKeys) return bare_text(arguments, markup(syntax.quote));
  std::string text;
  for (const auto& entry : arguments.items()) {
    const Json& value = entry.value();
    text += written(value.is_string() || syntax.json_key.empty() ? syntax.key : syntax.json_key, entry.key());
    text += (value.is_string() ? value.get<std::string>() : json_text(value)) + written(syntax.value_end);
  }
  return text;
}

}  // namespace

std::string json_text(const Json& value) {
  std::string text;
  bool in_string = false, is_escaped = false;
  for (const char byte : value.dump()) {
    text += byte;
    if (!in_string && (byte == ',' || byte == ':')) text += ' ';
    if (byte == '"' && !is_escaped) in_string = !in_string;
    is_escaped = byte == '\\' && !is_escaped;
  }
  return text;
}

const Json& function_of(const Json& tool) {
  return member(tool, "function").is_object() ? tool["function"] : tool;
}

std::string tools_text(const CallSyntax& syntax, const Json& tools) {
  std::string text = "You have access to these tools:\n<tools>\n";
  for (const Json& tool : tools) text += json_text(tool) + "\n";
  const Json example = {{"name", "tool_name"}, {"arguments", {{"argument_name", "value"}}}};
  return text + "</tools>\n\nTo call a tool, reply in exactly this form, with its name and arguments:\n" +
         calls_text(syntax, Json::array({example}), 0) +
         "\n\nYou will then be given its result. When no call is needed, answer in plain text.";
}

std::string calls_text(const CallSyntax& syntax, const Json& calls, size_t first_number) {
  std::string text = written(syntax.open);
  for (size_t i = 0; i < calls.size(); ++i) {
    const Json& function = function_of(calls[i]);
    if (i > 0) text += written(syntax.separator);
    text += written(syntax.header, text_of(function, "name"), std::to_string(first_number + i));
    text += arguments_text(syntax, member(function, "arguments")) + written(syntax.footer);
  }
  return text + written(syntax.close);
}

Json result_content(Json content) {
  Json whole = "Result of the call:\n";
  if (!content.is_string() && !content.is_array() && !content.is_null()) content = json_text(content);
  append_content(whole, std::move(content), "");
  return whole;
}

}  // namespace turing
