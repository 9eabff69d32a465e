#pragma once

#include <optional>
#include <string_view>

namespace turing::schema {

// A regular expression whose every match has this `format`. Absent for a name that JSON Schema does not
// define, which only describes a value.
std::optional<std::string_view> format_regex(std::string_view name);

}  // namespace turing::schema
