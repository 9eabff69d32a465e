#pragma once

#include <set>
#include <string>

#include "base/function_ref.hpp"
#include "base/json.hpp"
#include "text/marked_text.hpp"

// A message's content is a string, or a list of parts such as {"type": "text", "text": ...}.
namespace turing {

using RenderMessages = FunctionRef<MarkedText(const Json& messages)>;

// Empty when the message has none.
std::string_view role_of(const Json& message);

Json as_parts(Json content);

// The roles whose text a template shows only when it comes in parts, learnt by rendering samples.
std::set<std::string, std::less<>> roles_that_need_parts(RenderMessages render);

// The prompt up to the end of the last message's text, without what the template writes to close it.
MarkedText render_unfinished(Json messages, RenderMessages render);

}  // namespace turing
