#include "text/tokenizer/added_tokens.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "text/tokenizer/characters.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// Gemma has added tokens for these, and was trained on web pages that use them as text.
bool is_html_element(std::string_view name) {
  static constexpr std::string_view kElements[] = {
      "a",  "b",     "blockquote", "body",  "br",   "caption", "code", "div", "em",     "footer",
      "h1", "h2",    "h3",         "h4",    "h5",   "h6",      "html", "i",   "iframe", "img",
      "li", "ol",    "p",          "s",     "span", "strong",  "sub",  "sup", "table",  "tbody",
      "td", "tfoot", "th",         "thead", "tr",   "u",       "ul"};
  if (name.starts_with('/')) name.remove_prefix(1);
  return std::ranges::find(kElements, name) != std::end(kElements);
}

// Letters, marks, digits, letter-like numbers, connectors and the two joiners.
bool is_word_character(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool stands_alone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !is_word_character(character_before(text, begin).code)) &&
         (end == text.size() || !is_word_character(character_at(text, end).code));
}

bool touches_quoted(const MarkedText& text, size_t begin, size_t end) {
  const auto ranges = quoted_from(text, begin);
  return !ranges.empty() && ranges.front().begin < end;
}

}  // namespace

bool looks_like_markup(std::string_view spelling) {
  const bool angled = spelling.starts_with('<') && spelling.ends_with('>');
  if (!angled && !(spelling.starts_with('[') && spelling.ends_with(']'))) return false;
  const std::string_view name = spelling.substr(1, spelling.size() - 2);
  const bool has_letter = std::ranges::any_of(name, [](uint8_t c) { return c >= 0x80 || std::isalpha(c); });
  return has_letter && !(angled && is_html_element(name));
}

bool AddedToken::is_reserved() const { return special || looks_like_markup(content); }

std::span<const MarkedText::Range> quoted_from(const MarkedText& text, size_t offset) {
  return {std::ranges::upper_bound(text.quoted, offset, {}, &MarkedText::Range::end), text.quoted.end()};
}

AddedTokenFinder::AddedTokenFinder(std::span<const AddedToken> tokens, const Normalizer* normalizer) {
  for (const AddedToken& token : tokens) {
    if (token.normalized != (normalizer != nullptr)) continue;
    std::string spelling = token.normalized ? normalizer->normalize({token.content}).text : token.content;
    if (spelling.empty()) continue;
    const size_t prefix_bytes =
        spelling.ends_with(token.content) ? spelling.size() - token.content.size() : 0;
    first_bytes_[static_cast<uint8_t>(spelling.front())] = true;
    entries_.push_back({std::move(spelling), prefix_bytes, token.is_reserved(), token});
  }
  std::ranges::stable_sort(entries_, {}, &Entry::spelling);
}

// The sorted entries serve as a trie: each byte narrows them to those that still agree with the text.
const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(const MarkedText& text, size_t offset) const {
  const Entry* longest = nullptr;
  std::span<const Entry> candidates = entries_;
  for (size_t depth = 0; !candidates.empty() && offset + depth < text.text.size(); ++depth) {
    const auto byte_of = [&](const Entry& entry) { return static_cast<uint8_t>(entry.spelling[depth]); };
    const auto byte = static_cast<uint8_t>(text.text[offset + depth]);
    candidates = {std::ranges::lower_bound(candidates, byte, {}, byte_of),
                  std::ranges::upper_bound(candidates, byte, {}, byte_of)};
    while (!candidates.empty() && candidates.front().spelling.size() == depth + 1) {
      const Entry& entry = candidates.front();
      if (!entry.reserved || !touches_quoted(text, offset + entry.prefix_bytes, offset + depth + 1))
        longest = &entry;
      candidates = candidates.subspan(1);
    }
  }
  return longest;
}

void AddedTokenFinder::split(const MarkedText& text, FunctionRef<void(MarkedText::Range)> on_text,
                             FunctionRef<void(Token)> on_token) const {
  const std::string_view bytes = text.text;
  size_t done = 0;
  for (size_t offset = 0; offset < bytes.size() && !entries_.empty();) {
    const Entry* entry =
        first_bytes_[static_cast<uint8_t>(bytes[offset])] ? longest_at(text, offset) : nullptr;
    if (entry == nullptr) {
      ++offset;
      continue;
    }
    const AddedToken& token = entry->token;
    size_t begin = offset;
    offset += entry->spelling.size();
    if (token.single_word && !stands_alone(bytes, begin, offset)) continue;

    if (token.lstrip) begin = skip_spaces_left(bytes, begin, done);
    if (done < begin) on_text({done, begin});
    on_token(token.id);
    done = token.rstrip ? skip_spaces_right(bytes, std::max(offset, done)) : offset;
  }
  if (done < bytes.size()) on_text({done, bytes.size()});
}

}  // namespace turing::tokenizer
