#pragma once

#include "engine/request.hpp"
#include "server/fields.hpp"

namespace turing::server {

// Lays over `request` the sampling parameters that every API here takes, under the names that OpenAI, vLLM,
// llama-server and Ollama give them, and refuses those engines' other samplers unless they are switched off.
// A reply's length is left to each API.
void read_sampling(Fields& fields, Request& request);

}  // namespace turing::server
