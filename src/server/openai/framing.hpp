#pragma once

#include <vector>

#include "runtime/prompter.hpp"

// The tokens that a model which embeds wants around a text, such as [CLS] and [SEP].
namespace turing::server::openai {

bool is_framed(const std::vector<Token>& prompt, const Prompter& prompter);

// Takes from the end of a framed prompt's text, until at most `context` tokens are left.
void cut_text(std::vector<Token>& prompt, int context, const Prompter& prompter);

}  // namespace turing::server::openai
