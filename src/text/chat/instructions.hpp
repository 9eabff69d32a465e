#pragma once

#include <optional>

#include "text/chat/content.hpp"

namespace turing {

// Clients send instructions (system and developer messages) anywhere, and many templates know only one
// system message, at the start. Where a template raises an error on an instruction or leaves it out:
//   - a developer message becomes a system message;
//   - failing that, one at the start joins the instruction before it;
//   - and a later one joins a neighbouring turn, so the prompt before it stays as it was.
// What a template accepts is learnt by rendering short samples, never from `messages`, so a conversation is
// treated alike as it grows. `messages` is a list of objects. Gives nothing if they can stay as they are.
std::optional<Json> place_instructions(const Json& messages, RenderMessages render);

// Ends the first instruction with `text`. Where there is none, one is made from the template's default and
// `text`; for a template that takes none, `text` opens the first user message.
void add_instruction(Json& messages, Json text, RenderMessages render);

}  // namespace turing
