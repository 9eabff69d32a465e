#pragma once

#include <string_view>

// Classes of characters, as Hugging Face's `tokenizers` draws them.
namespace turing::tokenizer {

bool is_space(char32_t code);
// Both move an offset in valid UTF-8; the first, no further than `limit`.
size_t skip_spaces_left(std::string_view text, size_t offset, size_t limit);
size_t skip_spaces_right(std::string_view text, size_t offset);

// BERT's own classes.
bool is_invisible(char32_t code);  // controls, formats, private use and U+FFFD, but not tabs or line ends
bool is_accent(char32_t code);
bool is_punctuation(char32_t code);  // ASCII's symbols too
bool is_ideograph(char32_t code);

}  // namespace turing::tokenizer
