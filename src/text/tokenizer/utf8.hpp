#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace turing::tokenizer {

// The character that ends at `offset` in valid text.
Character character_before(std::string_view text, size_t offset);

// Fails with the offset of the first byte that is not UTF-8. `what` names the text.
void require_utf8(std::string_view text, std::string_view what);

void append_utf8(char32_t code, std::string& text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// `printable`, in quotation marks.
std::string excerpt(std::string_view text);

}  // namespace turing::tokenizer
