#pragma once

#include <memory>

#include "engine/drafting/drafter.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// Drafts where a reply's grammar leaves little choice, as within a key's name. Even there the model may spell
// the text with other tokens, so they are checked like any others. Borrows the tokenizer.
std::unique_ptr<Drafter> make_grammar_drafter(const Tokenizer& tokenizer);

}  // namespace turing
