#pragma once

// Ids depend on which characters a library knows. Hugging Face's `tokenizers` matches patterns by Unicode 16
// and normalises by Unicode 9, where Debian 12's PCRE2 has 14 and its utf8proc 15. These bridge the gaps.

#include <string>
#include <string_view>

namespace turing::tokenizer {

// Whether valid UTF-8 holds a character that Unicode 15 or 16 added.
bool has_recent_character(std::string_view text);

// Those characters in a category such as "L" or "So", as ranges for a pattern's character class.
std::string recent_characters(std::string_view category);

// Whether a character that came after Unicode 9 would decompose, combine or move among other marks.
bool is_too_new_to_normalize(char32_t code);

// Whether it is punctuation, an accent or a format character, but was not in Unicode 8, which BERT's steps
// follow. May also hold for a character of any other kind.
bool is_too_new_for_bert(char32_t code);

}  // namespace turing::tokenizer
