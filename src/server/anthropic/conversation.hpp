#pragma once

#include "server/content.hpp"
#include "server/fields.hpp"

// Anthropic's blocks, in the form that chat templates read. Routers such as llm-d make the same conversion
// to predict a prompt's tokens, so the order and the separators are fixed.
namespace turing::server::anthropic {

// From `system` and `messages`.
Json read_messages(Fields& body, Images& images);

}  // namespace turing::server::anthropic
