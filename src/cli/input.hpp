#pragma once

#include <string>

#include "base/function_ref.hpp"
#include "base/json.hpp"

// Users' text, the same however it was saved: UTF-8 without a byte order mark, and with LF for CRLF.
namespace turing::cli {

std::string read_text_file(const std::string& path);
std::string read_standard_input();

// A file of JSON objects, one to a line, and at least one. `origin` names the line in errors.
void for_each_json_line(const std::string& path,
                        FunctionRef<void(const Json& record, const std::string& origin)> visit);

// The file may hold it bare, or wrapped as in an API's request.
Json read_schema_file(const std::string& path);

}  // namespace turing::cli
