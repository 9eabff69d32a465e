#pragma once

#include <span>

#include "formats/metadata.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// The "tokenizer." fields from which a GGUF reader gets `assets` back, for a model with `vocabulary`
// embeddings that ends its replies with `end_tokens`. Fails if GGUF has no way to say them.
Metadata gguf_text_fields(const File& tokenizer_json, const TextAssets& assets, int vocabulary,
                          std::span<const Token> end_tokens);

}  // namespace turing
