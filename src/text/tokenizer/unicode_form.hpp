#pragma once

#include <string_view>

#include "base/function_ref.hpp"

namespace turing::tokenizer {

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

// Receives replacements for the bytes from `begin` to `end`, in order and without overlap.
using EditSink = FunctionRef<void(size_t begin, size_t end, std::string_view replacement)>;

// The edits that bring valid UTF-8 into `form`.
void find_unicode_edits(std::string_view text, UnicodeForm form, EditSink edit);

}  // namespace turing::tokenizer
