#pragma once

#include <string_view>

#include "hub/hub.hpp"

// Results go to standard output, and all else to standard error. Text from a model or its files can never
// drive a terminal: control characters are shown, not sent.
namespace turing::cli {

// Writes to standard output at once; byte for byte, unless that is a terminal.
void print(std::string_view text);
// A line of a two-column table.
void print_field(std::string_view name, std::string_view value);

// Writes to standard error at once; dimmed, if that is a terminal.
void print_aside(std::string_view text);

// One line on standard error.
void tell(std::string_view message);

// A line on standard error that the next one overwrites, and that `print` and `tell` erase. It is left
// out when standard error is not a terminal.
void show_status(std::string_view status);

// A status line on a terminal; elsewhere, a line for each file.
hub::OnProgress download_progress();

}  // namespace turing::cli
