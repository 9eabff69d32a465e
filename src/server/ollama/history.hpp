#pragma once

#include "base/function_ref.hpp"
#include "engine/request.hpp"
#include "server/content.hpp"
#include "server/fields.hpp"

namespace turing::server::ollama {

// The files in `images`.
Images read_images(Fields& owner);
// A message's content. Each "[img]" in the text takes the next of `files`, and those left over come first.
Json content_of(std::string_view text, Images files, Images& images);

// `messages` and `system`, in the form that chat templates read.
Json read_messages(Fields& body, Images& images);

struct Fitted {
  Request request;
  size_t dropped_messages = 0;
};

// Drops the oldest turns of a conversation that overflows `context`, but no system message and not the last
// turn, so the result may still be too long, or `TooLong`. It renders a logarithmic number of times.
Fitted fit_history(const Json& messages, int context, FunctionRef<Request(const Json& messages)> render);

}  // namespace turing::server::ollama
