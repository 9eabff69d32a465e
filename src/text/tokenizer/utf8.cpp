#include "text/tokenizer/utf8.hpp"

#include <utf8proc.h>

#include "base/error.hpp"

namespace turing::tokenizer {

Character character_before(std::string_view text, size_t offset) {
  size_t begin = offset - 1;
  while ((text[begin] & 0xC0) == 0x80) --begin;
  return character_at(text, begin);
}

void require_utf8(std::string_view text, std::string_view what) {
  if (!is_utf8(text)) fail("{} is not valid UTF-8 at byte {}", what, utf8_length(text));
}

void append_utf8(char32_t code, std::string& text) {
  uint8_t bytes[4];
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), size);
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found; (found = text.find(from)) != text.npos; text.remove_prefix(found + from.size()))
    result.append(text.data(), found).append(to);
  return result.append(text);
}

std::string excerpt(std::string_view text) { return '"' + printable(text) + '"'; }

}  // namespace turing::tokenizer
