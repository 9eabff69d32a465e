#pragma once

#include <set>
#include <string>

#include "base/function_ref.hpp"
#include "base/json.hpp"
#include "text/marked_text.hpp"

// A message's content is a string, or a list of parts such as {"type": "text", "text": ...}.
namespace turing {

using RenderMessages = FunctionRef<MarkedText(const Json& messages)>;

// Text that we add to a message is the template's own, and not quoted, between these. UTF-8 never holds them.
inline constexpr char kMarkupStart = '\xFD';
inline constexpr char kMarkupEnd = '\xFC';

inline std::string markup(std::string_view text) { return kMarkupStart + std::string(text) + kMarkupEnd; }

// Null, or empty, where there is none.
const Json& member(const Json& object, std::string_view key);
std::string_view text_of(const Json& object, std::string_view key);
inline std::string_view role_of(const Json& message) { return text_of(message, "role"); }
const Json& reasoning_of(const Json& message);

Json as_parts(Json content);

// Either may be null.
void append_content(Json& content, Json more, std::string_view separator = "\n\n");
void prepend_content(Json& content, Json more);

// Empty if the template raises an error.
MarkedText sample_prompt(RenderMessages render, const Json& messages);

// The roles whose text a template shows only when it comes in parts, learnt by rendering samples.
std::set<std::string, std::less<>> roles_that_need_parts(RenderMessages render);

// The prompt up to the end of the last message's text, without what the template writes to close it.
MarkedText render_unfinished(Json messages, RenderMessages render);

}  // namespace turing
