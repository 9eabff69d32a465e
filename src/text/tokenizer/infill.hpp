#pragma once

#include "text/tokenizer/tokenizer.hpp"

namespace turing::tokenizer {

// By the spellings that the makers of code models use; failing those, the tokens that a file has `named`.
std::optional<InfillTokens> find_infill_tokens(const Tokenizer& tokenizer,
                                               std::optional<InfillTokens> named = {});

}  // namespace turing::tokenizer
