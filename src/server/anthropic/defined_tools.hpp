#pragma once

#include <string_view>

#include "base/json.hpp"

namespace turing::server::anthropic {

// Clients run some tools that they name only by a type, such as "bash_20250124", because Claude has learnt
// them. Other models need a `description` and `parameters`, which this gives. Null for any other type.
Json describe_defined_tool(std::string_view type);

}  // namespace turing::server::anthropic
