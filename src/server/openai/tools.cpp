#include "server/openai/tools.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/turn.hpp"

namespace turing::server::openai {
namespace {

using Mode = ToolChoice::Mode;

Mode read_mode(Fields& fields, std::string_view name) {
  const std::string word = fields.get<std::string>(name).value_or("auto");
  if (word == "auto") return Mode::kAuto;
  if (word == "none") return Mode::kNone;
  if (word == "required") return Mode::kRequired;
  fields.refuse(name, fmt::format("is '{}', but must be auto, none or required", printable(word)));
}

}  // namespace

Fields function_of(Fields& owner) {
  owner.allow_only("type", R"("function")");
  std::optional<Fields> function = owner.object("function");
  if (!function) owner.refuse("function", "is required");
  return *std::move(function);
}

const Json* read_tools(Fields& body) {
  std::vector<Fields> tools = body.objects("tools");
  for (Fields& tool : tools) {
    Fields function = function_of(tool);
    if (function.require<std::string>("name").empty()) function.refuse("name", "must not be empty");
    function.get<bool>("strict");
    check_schema_name(function, "parameters");
  }
  return tools.empty() ? nullptr : body.find("tools");
}

ToolChoice read_tool_choice(Fields& body, NamesOf names_of) {
  ToolChoice choice;
  body.read("parallel_tool_calls", choice.parallel);
  const Json* given = body.find("tool_choice");
  if (given == nullptr || given->is_string()) {
    choice.mode = read_mode(body, "tool_choice");
    return choice;
  }

  Fields fields(*given, "tool_choice");
  if (fields.get<std::string>("type") == "allowed_tools") {
    Fields allowed = fields.object("allowed_tools").value_or(fields);
    choice.mode = read_mode(allowed, "mode");
    for (Fields& reference : allowed.objects("tools")) {
      for (std::string& name : names_of(reference)) choice.names.push_back(std::move(name));
    }
  } else {
    choice = {.mode = Mode::kRequired, .names = names_of(fields), .parallel = false};
  }
  if (choice.names.empty()) {
    if (choice.mode == Mode::kRequired) body.refuse("tool_choice", "names no tool that the model can call");
    choice.mode = Mode::kNone;
  }
  return choice;
}

}  // namespace turing::server::openai
