#pragma once

#include "base/function_ref.hpp"
#include "server/fields.hpp"
#include "text/reply/demands.hpp"

// A chat's tools, and the choice among them, which the Responses API words much alike.
namespace turing::server::openai {

// The `function` of a tool or a call, whose type must say so.
Fields function_of(Fields& owner);

// Null when there are none. Whole, and in the order of their keys, because the model reads the schemas.
const Json* read_tools(Fields& body);

// The names of the functions that an element of a `tool_choice` stands for.
using NamesOf = FunctionRef<std::vector<std::string>(Fields& reference)>;

// With `parallel_tool_calls`.
ToolChoice read_tool_choice(Fields& body, NamesOf names_of);

}  // namespace turing::server::openai
