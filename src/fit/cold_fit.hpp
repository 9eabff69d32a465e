#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/parcels/cold_code.hpp"
#include "fit/perplexity.hpp"

namespace turing {

// Why a model can have no cold code; usually empty.
std::string cold_obstacle(const Checkpoint& checkpoint);

// Fits the codebooks to the coordinates of the first two chunks' keys and values, and signs them with the
// model's `name`. The checkpoint has exact modes and a basis, and they are good for that basis alone.
Fitted fit_cold_code(const Checkpoint& checkpoint, const Tokenizer& tokenizer, std::span<const Chunk> chunks,
                     std::unique_ptr<Backend> cpu, std::string name);

// For measuring a code, on an idle engine. Reads the prompt's first `first_scored` - 1 tokens, takes them out
// in `code`, or exactly if that is null, and puts them back. Returns the request as it must be to resume from
// them.
Request through_parcel(Engine& engine, Request request, const ColdCode* code);

}  // namespace turing
