#pragma once

#include <memory>

#include "server/fields.hpp"
#include "text/reply/demands.hpp"

// The fields in which OpenAI, vLLM and llama-server ask for an answer's format.
namespace turing::server::openai {

struct AskedFormat {
  Format format;
  std::shared_ptr<const Json> parsed;  // a schema that came as text, which `format` borrows
};

// Refuses a body that asks for two. `text` is the Responses API's.
AskedFormat read_format(Fields& body, Fields* text = nullptr);

// For a route that has a field of its own for it.
void refuse_format(Fields& body);

}  // namespace turing::server::openai
