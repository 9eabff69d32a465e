#pragma once

#include "text/tokenizer/json_file.hpp"
#include "text/tokenizer/pipeline.hpp"

namespace turing::tokenizer {

// Reads Hugging Face's tokenizer.json. A component that is not known here is refused by name.
Recipe read_tokenizer_json(JsonField root);

AddedToken read_added_token(JsonField entry, Token id);

}  // namespace turing::tokenizer
