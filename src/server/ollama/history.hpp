#pragma once

#include "base/function_ref.hpp"
#include "engine/request.hpp"
#include "server/fields.hpp"

namespace turing::server::ollama {

// `messages` and `system`, in the form that chat templates read.
Json read_messages(Fields& body);

struct Fitted {
  Request request;
  size_t dropped_messages = 0;
};

// Drops the oldest turns of a conversation that overflows `context`, but no system message and not the last
// turn, so the result may still be too long. It renders a logarithmic number of times.
Fitted fit_history(const Json& messages, int context, FunctionRef<Request(const Json& messages)> render);

}  // namespace turing::server::ollama
