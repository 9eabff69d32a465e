#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"
#include "text/reply/syntax.hpp"

// Tools, calls and results as a message's text, for templates that would not show them. Their tags are
// `markup` (content.hpp), and all that the caller wrote stays quoted.
namespace turing {

// As `tojson` spaces it.
std::string json_text(const Json& value);

// The object with the name: a tool's or a call's "function", or else the whole.
const Json& function_of(const Json& tool);

// Describes the tools and how to call them.
std::string tools_text(const CallSyntax& syntax, const Json& tools);

// A syntax that numbers its calls counts from `first_number`.
std::string calls_text(const CallSyntax& syntax, const Json& calls, size_t first_number);

// In prose, because a model that was taught no tags for results copies them. Without the line that follows a
// round's results, SmolLM2-1.7B repeats its call.
Json result_content(Json content);
inline constexpr const char* kAfterResults = "Answer in plain text if that is enough.";

}  // namespace turing
