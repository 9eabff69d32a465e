#pragma once

#include <optional>
#include <string_view>

#include "server/fields.hpp"
#include "text/reply/demands.hpp"

// How hard to think, as a request's field or a model's name says it.
namespace turing::server {

// "none" and "off" switch thinking off, "minimal" is low, and "xhigh" and "max" are high. Empty when absent.
Thinking read_effort(Fields& fields, std::string_view name);

// Takes a final "/low", "/medium" or "/high" off a model's name.
std::optional<Effort> take_effort(std::string_view& name);

}  // namespace turing::server
