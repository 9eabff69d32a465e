#include "server/ollama/demands.hpp"

#include <nlohmann/json.hpp>

#include "server/effort.hpp"
#include "server/turn.hpp"

namespace turing::server::ollama {
namespace {

Format read_format(Fields& body) {
  const Json* format = body.find("format");
  if (format == nullptr || (format->is_string() && format->get<std::string>().empty())) return {};
  if (*format == "json") return {.kind = Format::Kind::kJsonObject, .field = "format"};
  if (!format->is_object()) body.refuse("format", R"(must be "json", or a JSON Schema as an object)");
  return {.kind = Format::Kind::kJsonSchema, .schema = format, .field = "format"};
}

Thinking read_think(Fields& body) {
  const Json* think = body.find("think");
  if (think == nullptr || think->is_string()) return read_effort(body, "think");
  if (!think->is_boolean()) body.refuse("think", R"(must be true, false or a level such as "high")");
  return {.enabled = think->get<bool>()};
}

Json read_tool(Fields& tool) {
  std::optional<Fields> given = tool.object("function");
  if (!given) tool.refuse("function", "is required");
  const auto name = given->require<std::string>("name");
  if (name.empty()) given->refuse("name", "is empty");
  check_schema_name(*given, "parameters");
  Json function{{"name", name}};
  if (const auto description = given->get<std::string>("description")) function["description"] = *description;
  const std::optional<Fields> schema = given->object("parameters");
  function["parameters"] = schema ? schema->json() : Json{{"type", "object"}, {"properties", Json::object()}};
  if (given->get<bool>("strict") == true) function["strict"] = true;
  return {{"type", "function"}, {"function", std::move(function)}};
}

}  // namespace

Demands read_demands(Fields& body) { return {.format = read_format(body), .thinking = read_think(body)}; }

Json read_tools(Fields& body) {
  Json tools;
  for (Fields& tool : body.objects("tools")) tools.push_back(read_tool(tool));
  return tools;
}

}  // namespace turing::server::ollama
