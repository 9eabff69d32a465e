#pragma once

#include "base/function_ref.hpp"
#include "runtime/prompter.hpp"
#include "server/call.hpp"

namespace turing::server {

// The assistant's next turn, as Anthropic and Ollama ask for it: a final message of its own is the start of
// the reply. Borrows images, and messages and tools in the form that chat templates read.
struct Turn {
  const Json& messages;
  std::span<const ImageFile> images;
  const Json* tools = nullptr;
  Demands demands;
};

Request prompt_for(Call& call, const Turn& turn, const Prompter& prompter);

// Calls `make`, which gives `images` to the prompter and may not use the call. A long document takes a while
// to draw, so a stream's heartbeats go on meanwhile.
Request prompt_with_images(Call& call, std::span<const ImageFile> images, const Prompter& prompter,
                           FunctionRef<Request()> make);

// Refuses a tool whose schema has another API's name instead of `own`, since it would go unenforced.
void check_schema_name(Fields& tool, std::string_view own);

}  // namespace turing::server
