#include "server/anthropic/defined_tools.hpp"

#include <nlohmann/json.hpp>

namespace turing::server::anthropic {
namespace {

constexpr const char* kBash = R"({
  "description": "Runs a command in a bash shell that keeps its state between calls.",
  "parameters": {"type": "object", "additionalProperties": false, "properties": {
    "command": {"type": "string"},
    "restart": {"type": "boolean", "description": "Starts a new shell, instead of running a command"}}}})";

constexpr const char* kTextEditor = R"({
  "description": "Views, creates and edits text files. Viewing a folder lists it.",
  "parameters": {"type": "object", "additionalProperties": false, "properties": {
    "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},
    "path": {"type": "string"},
    "view_range": {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2,
                   "description": "For view: the first and last line, from 1"},
    "file_text": {"type": "string", "description": "For create: the whole file"},
    "old_str": {"type": "string", "description": "For str_replace: text that occurs exactly once"},
    "new_str": {"type": "string", "description": "For str_replace: what takes its place"},
    "insert_line": {"type": "integer", "description": "For insert: the line to follow, or 0"},
    "insert_text": {"type": "string", "description": "For insert: the new lines"}},
    "required": ["command", "path"]}})";

// The editor's commands, and two more.
Json describe_memory() {
  Json tool = Json::parse(kTextEditor);
  tool["description"] =
      "Keeps notes between conversations, as files under /memories. View that folder before starting a task.";
  Json& properties = tool["parameters"]["properties"];
  for (const char* command : {"delete", "rename"}) properties["command"]["enum"].push_back(command);
  properties["path"]["description"] = "For every command but rename";
  for (const char* name : {"old_path", "new_path"})
    properties[name] = {{"type", "string"}, {"description", "For rename"}};
  tool["parameters"]["required"] = {"command"};
  return tool;
}

}  // namespace

Json describe_defined_tool(std::string_view type) {
  if (type.starts_with("bash_2")) return Json::parse(kBash);
  if (type.starts_with("text_editor_2")) return Json::parse(kTextEditor);
  if (type.starts_with("memory_2")) return describe_memory();
  return nullptr;
}

}  // namespace turing::server::anthropic
