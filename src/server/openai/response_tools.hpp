#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "server/fields.hpp"
#include "text/reply/demands.hpp"

namespace turing::server::openai {

// A response's tools, as the functions that a model knows: a namespace's get its name before theirs, and a
// custom tool takes its text as one argument. Kinds that OpenAI's own servers run or define are left out.
class ResponseTools {
 public:
  static constexpr std::string_view kCustomInput = "input";

  struct Tool {
    std::string name;
    std::string space;  // may be empty
    bool is_custom;
  };

  explicit ResponseTools(Fields& body);

  // In a chat's form; null when there are none.
  const Json* functions() const { return functions_.empty() ? nullptr : &functions_; }
  // As the request gave them.
  const Json& served() const { return served_; }
  const Tool& of_function(const std::string& name) const { return tools_.at(name); }

  ToolChoice read_choice(Fields& body) const;
  // With the request's own path for one of `functions`.
  UnmetDemand relocate(const UnmetDemand& error) const { return error.among(paths_); }

 private:
  bool add(Fields& tool, const std::string& path, const std::string& space);

  Json functions_ = Json::array();
  std::vector<std::string> paths_;  // [functions]
  Json served_ = Json::array();
  std::map<std::string, Tool> tools_;  // by their functions' names
};

// Of a call or a reference, which has a `name` and may have a `namespace`.
std::string read_function_name(Fields& item);

}  // namespace turing::server::openai
