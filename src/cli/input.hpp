#pragma once

#include <string>

// Users' text, the same however it was saved: UTF-8 without a byte order mark, and with LF for CRLF.
namespace turing::cli {

std::string read_text_file(const std::string& path);
std::string read_standard_input();

}  // namespace turing::cli
