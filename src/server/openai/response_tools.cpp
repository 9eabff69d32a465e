#include "server/openai/response_tools.hpp"

#include "server/openai/tools.hpp"
#include "server/turn.hpp"

namespace turing::server::openai {
namespace {

// It is repeated in the name of each of its tools.
constexpr size_t kMaxNamespaceBytes = 256;

std::string function_name(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : fmt::format("{}__{}", space, name);
}

// A regular expression is enforced as far as any tool's pattern is. A grammar in Lark is only shown.
Json custom_function(Fields& tool) {
  Json input = {{"type", "string"}};
  if (std::optional<Fields> format = tool.object("format");
      format && format->get<std::string>("type") == "grammar") {
    const auto definition = format->require<std::string>("definition");
    if (format->require<std::string>("syntax") == "regex") {
      input["pattern"] = fmt::format("^(?:{})$", definition);
    } else {
      input["description"] = "Text that follows this grammar:\n" + definition;
    }
  }
  return {{"name", nullptr},
          {"description", tool.get<std::string>("description").value_or("")},
          {"parameters",
           {{"type", "object"},
            {"properties", {{ResponseTools::kCustomInput, std::move(input)}}},
            {"required", Json::array({ResponseTools::kCustomInput})},
            {"additionalProperties", false}}}};
}

}  // namespace

ResponseTools::ResponseTools(Fields& body) {
  size_t index = 0;
  for (Fields& tool : body.objects("tools")) {
    const std::string path = fmt::format("tools[{}]", index++);
    if (tool.get<std::string>("type") == "namespace") {
      const auto space = tool.require<std::string>("name");
      if (space.size() > kMaxNamespaceBytes)
        tool.refuse("name", fmt::format("is over the limit of {} bytes", kMaxNamespaceBytes));
      size_t place = 0;
      for (Fields& member : tool.objects("tools"))
        add(member, fmt::format("{}.tools[{}]", path, place++), space);
    } else if (!add(tool, path, "")) {
      continue;
    }
    served_.push_back(tool.json());
  }
}

bool ResponseTools::add(Fields& tool, const std::string& path, const std::string& space) {
  const std::string type = tool.get<std::string>("type").value_or("function");
  if (type != "function" && type != "custom") return false;
  const Tool own{tool.require<std::string>("name"), space, type == "custom"};
  if (own.name.empty()) tool.refuse("name", "must not be empty");
  tool.get<bool>("strict");
  check_schema_name(tool, "parameters");

  const std::string name = function_name(space, own.name);
  Json function = own.is_custom ? custom_function(tool) : tool.json();
  function.erase("type");
  function["name"] = name;
  functions_.push_back({{"type", "function"}, {"function", std::move(function)}});
  paths_.push_back(path);
  tools_.emplace(name, own);
  return true;
}

ToolChoice ResponseTools::read_choice(Fields& body) const {
  std::map<std::string, std::vector<std::string>> members;
  for (const auto& [name, tool] : tools_) {
    if (!tool.space.empty()) members[tool.space].push_back(name);
  }
  return read_tool_choice(body, [&](Fields& reference) -> std::vector<std::string> {
    const auto type = reference.require<std::string>("type");
    if (type == "function" || type == "custom") return {read_function_name(reference)};
    if (type == "namespace") return std::exchange(members[reference.require<std::string>("name")], {});
    return {};
  });
}

std::string read_function_name(Fields& item) {
  return function_name(item.get<std::string>("namespace").value_or(""), item.require<std::string>("name"));
}

}  // namespace turing::server::openai
