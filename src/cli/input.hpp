#pragma once

#include <string>

#include "base/json.hpp"

// Users' text, the same however it was saved: UTF-8 without a byte order mark, and with LF for CRLF.
namespace turing::cli {

std::string read_text_file(const std::string& path);
std::string read_standard_input();

// The file may hold it bare, or wrapped as in an API's request.
Json read_schema_file(const std::string& path);

}  // namespace turing::cli
