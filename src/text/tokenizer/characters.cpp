#include "text/tokenizer/characters.hpp"

#include <utf8proc.h>

#include "text/tokenizer/unicode_versions.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// As of Unicode 8, since when three characters have left these classes.
utf8proc_category_t bert_category(char32_t code) {
  if (code == 0x166D || code == 0x111C9) return UTF8PROC_CATEGORY_PO;
  if (code == 0x1734) return UTF8PROC_CATEGORY_MN;
  return is_too_new_for_bert(code) ? UTF8PROC_CATEGORY_CN : utf8proc_category(code);
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(code);
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t skip_spaces_left(std::string_view text, size_t offset, size_t limit) {
  while (offset > limit && is_space(character_before(text, offset).code))
    offset -= character_before(text, offset).size;
  return offset;
}

size_t skip_spaces_right(std::string_view text, size_t offset) {
  while (offset < text.size() && is_space(character_at(text, offset).code))
    offset += character_at(text, offset).size;
  return offset;
}

bool is_invisible(char32_t code) {
  if (code < 0x7F) return code < ' ' && code != '\t' && code != '\n' && code != '\r';
  return code == 0xFFFD || bert_category(code) >= UTF8PROC_CATEGORY_CC;
}

bool is_accent(char32_t code) { return code >= 0x80 && bert_category(code) == UTF8PROC_CATEGORY_MN; }

bool is_punctuation(char32_t code) {
  if (code < 0x7F)
    return code > ' ' && (code < '0' || code > '9') && ((code | 0x20) < 'a' || (code | 0x20) > 'z');
  const utf8proc_category_t category = bert_category(code);
  return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

bool is_ideograph(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  return within(0x3400, 0x4DBF) || within(0x4E00, 0x9FFF) || within(0xF900, 0xFAFF) ||
         within(0x20000, 0x2A6DF) || within(0x2A700, 0x2B81F) || within(0x2B920, 0x2CEAF) ||
         within(0x2F800, 0x2FA1F);
}

}  // namespace turing::tokenizer
