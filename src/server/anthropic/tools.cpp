#include "server/anthropic/tools.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "server/anthropic/defined_tools.hpp"
#include "server/turn.hpp"

namespace turing::server::anthropic {
namespace {

ToolChoice read_choice(Fields& body) {
  std::optional<Fields> given = body.object("tool_choice");
  if (!given) return {};
  const auto type = given->require<std::string>("type");
  // Whoever names a tool expects one call, and small models would invent more.
  ToolChoice choice{.parallel = !given->get<bool>("disable_parallel_tool_use").value_or(type == "tool")};
  if (type == "none") {
    choice.mode = ToolChoice::Mode::kNone;
  } else if (type == "any" || type == "tool") {
    choice.mode = ToolChoice::Mode::kRequired;
    if (type == "tool") choice.names = {given->require<std::string>("name")};
  } else if (type != "auto") {
    given->refuse("type", fmt::format("is '{}', but must be auto, any, tool or none", printable(type)));
  }
  return choice;
}

Json describe_custom_tool(Fields& tool) {
  check_schema_name(tool, "input_schema");
  Json described;
  if (const auto description = tool.get<std::string>("description")) described["description"] = *description;
  const std::optional<Fields> schema = tool.object("input_schema");
  described["parameters"] = schema ? schema->json() : Json{{"type", "object"}};
  return described;
}

// Null for one that is left out.
Json read_function(Fields& tool) {
  const std::string type = tool.get<std::string>("type").value_or("custom");
  if (type == "function") tool.refuse("type", "is OpenAI's; here a tool is a name and an input_schema");
  const Json described = type == "custom" ? describe_custom_tool(tool) : describe_defined_tool(type);
  if (described.is_null()) return nullptr;
  const auto name = tool.require<std::string>("name");
  if (name.empty()) tool.refuse("name", "is empty");
  Json function{{"name", name}};
  function.update(described);
  if (tool.get<bool>("strict") == true) function["strict"] = true;
  return function;
}

[[noreturn]] void refuse_left_out(Fields& tool) {
  tool.refuse("type", fmt::format("is '{}', which this server cannot offer to a model",
                                  printable(tool.require<std::string>("type"))));
}

}  // namespace

Tools::Tools(Fields& body) : choice_(read_choice(body)) {
  std::vector<Fields> given = body.objects("tools");
  for (size_t place = 0; place < given.size(); ++place) {
    if (Json function = read_function(given[place]); !function.is_null()) {
      offered_.push_back({{"type", "function"}, {"function", std::move(function)}});
      places_.push_back(UnmetDemand::tool_field(place));
    } else if (std::ranges::count(choice_.names, given[place].get<std::string>("name")) > 0) {
      refuse_left_out(given[place]);
    }
  }
  // An agent that asks for nothing but a web search would take an invented answer for its result.
  if (offered_.empty() && !given.empty() && choice_.mode != ToolChoice::Mode::kNone)
    refuse_left_out(given[0]);
}

}  // namespace turing::server::anthropic
