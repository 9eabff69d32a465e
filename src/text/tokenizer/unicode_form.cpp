#include "text/tokenizer/unicode_form.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "text/tokenizer/unicode_versions.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Characters that never change and that nothing before them combines with. U+11A7 is one, but utf8proc 2.8
// takes it for a final consonant and swallows it.
bool is_boundary(char32_t code) { return code < 0x80 || code == 0x11A7 || is_too_new_to_normalize(code); }

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_map would do, but it orders a long run of combining marks in quadratic time.
std::string normalized(std::string_view text, UnicodeForm form) {
  const bool composes = form == UnicodeForm::kNfc || form == UnicodeForm::kNfkc;
  const bool compatible = form == UnicodeForm::kNfkc || form == UnicodeForm::kNfkd;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                     (compatible ? UTF8PROC_COMPAT : 0));

  std::vector<int32_t> codes;
  codes.reserve(text.size());
  for (size_t offset = 0; offset < text.size();) {
    const Character character = character_at(text, offset);
    std::array<int32_t, 18> parts;  // the longest decomposition, U+FDFA's
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    offset += character.size;
  }

  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), combining_class);
    end = std::find_if_not(begin, codes.end(), combining_class);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));

  std::string result;
  for (const int32_t code : codes) append_utf8(code, result);
  return result;
}

}  // namespace

void find_unicode_edits(std::string_view text, UnicodeForm form, EditSink edit) {
  for (size_t end = 0; end < text.size();) {
    size_t begin = end;
    while (end < text.size()) {
      const Character character = character_at(text, end);
      if (is_boundary(character.code)) break;
      end += character.size;
    }
    if (begin == end) {
      end += character_at(text, end).size;
      continue;
    }

    // An ASCII letter may take the marks that follow it. When it does not, it stays out of the edit.
    const bool follows_ascii = begin > 0 && static_cast<uint8_t>(text[begin - 1]) < 0x80;
    if (follows_ascii) --begin;
    const std::string_view run = text.substr(begin, end - begin);
    const std::string replacement = normalized(run, form);
    const size_t kept = follows_ascii && replacement.front() == run.front();
    if (replacement != run) edit(begin + kept, end, std::string_view(replacement).substr(kept));
  }
}

}  // namespace turing::tokenizer
