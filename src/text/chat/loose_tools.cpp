#include "text/chat/loose_tools.hpp"

#include <nlohmann/json.hpp>

#include "text/chat/content.hpp"
#include "text/chat/tool_text.hpp"

namespace turing {
namespace {

constexpr const char* kPlainTypes[] = {"object", "array", "string", "number", "integer", "boolean"};

void make_object(Json& value) {
  if (!value.is_object()) value = Json::object();
}

void describe(Json& subject) {
  make_object(subject);
  subject["description"] = std::string(text_of(subject, "description"));
}

Json filled(const Json& tool) {
  Json function = function_of(tool);
  describe(function);
  Json& parameters = function["parameters"];
  make_object(parameters);
  parameters["type"] = "object";
  make_object(parameters["properties"]);
  for (Json& property : parameters["properties"]) describe(property);
  if (!parameters["required"].is_array()) parameters["required"] = Json::array();
  return {{"type", "function"}, {"function", std::move(function)}};
}

// The first that the schema or one of its alternatives names.
std::string plain_type(const Json& schema) {
  const Json& named = member(schema, "type");
  for (const Json& type : named.is_array() ? named : Json::array({named})) {
    if (std::count(std::begin(kPlainTypes), std::end(kPlainTypes), type) > 0) return type;
  }
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const Json& alternative : member(schema, keyword)) {
      if (std::string type = plain_type(alternative); !type.empty()) return type;
    }
  }
  return schema.contains("properties") || schema.contains("$ref") ? "object" : "";
}

std::string with_schema(std::string_view description, const Json& schema) {
  if (schema.empty()) return std::string(description);
  return std::string(description) + (description.empty() ? "" : " ") + "Schema: " + json_text(schema);
}

// `tool` is filled.
Json flattened(Json tool) {
  const Json& function = tool["function"];
  Json rest = function["parameters"];
  Json properties = std::move(rest["properties"]), required = Json::array();
  for (Json& property : properties) {
    const std::string type = plain_type(property), description = property["description"];
    property.erase("description");
    if (member(property, "type") == type) property.erase("type");
    property = {{"type", type.empty() ? "string" : type},
                {"description", with_schema(description, property)}};
  }
  for (const Json& name : rest["required"]) {
    if (name.is_string()) required.push_back(name);
  }
  for (const char* shown : {"type", "properties", "required"}) rest.erase(shown);
  tool["function"] = {
      {"name", text_of(function, "name")},
      {"description", with_schema(text_of(function, "description"), rest)},
      {"parameters", {{"type", "object"}, {"properties", properties}, {"required", required}}}};
  return tool;
}

}  // namespace

Json fitted_tools(const Json& tools, FunctionRef<bool(const Json& tools)> accepts) {
  Json fitted = tools;
  for (Json& tool : fitted) {
    if (accepts(Json::array({tool}))) continue;
    tool = filled(tool);
    if (!accepts(Json::array({tool}))) tool = flattened(std::move(tool));
  }
  return fitted;
}

}  // namespace turing
