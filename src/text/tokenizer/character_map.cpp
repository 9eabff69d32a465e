#include "text/tokenizer/character_map.hpp"

#include <utf8proc.h>

#include <cstring>

#include "base/error.hpp"
#include "base/text.hpp"

namespace turing::tokenizer {
namespace {

// A unit of the trie is a value, with its top bit set, or else a byte, whether a run ends there, and the way
// to its children.
constexpr uint32_t kIsValue = 1U << 31;
uint32_t label_of(uint32_t unit) { return unit & (kIsValue | 0xFF); }
bool ends_run(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t children_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

size_t end_of_grapheme(std::string_view text, size_t offset) {
  int32_t state = 0;
  Character last = character_at(text, offset);
  for (offset += last.size; offset < text.size(); offset += last.size) {
    const Character next = character_at(text, offset);
    const bool is_plain = last.code < 0x80 && next.code < 0x80 && last.code != '\r';
    if (is_plain || utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
    last = next;
  }
  return offset;
}

}  // namespace

CharacterMap::CharacterMap(std::string_view stored) {
  uint32_t trie_bytes = 0;
  if (stored.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, stored.data(), sizeof trie_bytes);
  if (trie_bytes < sizeof(uint32_t) || trie_bytes > stored.size() - sizeof trie_bytes)
    fail("the precompiled_charsmap is truncated");
  units_.resize(trie_bytes / sizeof(uint32_t));
  std::memcpy(units_.data(), stored.data() + sizeof trie_bytes, units_.size() * sizeof(uint32_t));
  replacements_ = stored.substr(sizeof trie_bytes + trie_bytes);
  if (!is_utf8(replacements_)) fail("the precompiled_charsmap is not valid UTF-8");
}

std::optional<std::string_view> CharacterMap::replacement(std::string_view text) const {
  uint32_t index = children_of(unit(0));
  for (const uint8_t byte : text) {
    const uint32_t node = unit(index ^ byte);
    if (byte == 0 || label_of(node) != byte) break;
    index ^= byte ^ children_of(node);
    if (!ends_run(node)) continue;
    const uint32_t offset = unit(index) & ~kIsValue;
    if (offset >= replacements_.size() || (replacements_[offset] & 0xC0) == 0x80)
      fail("the precompiled_charsmap points outside its characters");
    return replacements_.c_str() + offset;
  }
  return std::nullopt;
}

// As in `tokenizers`, a short grapheme is replaced whole, and any other a character at a time.
void CharacterMap::find_edits(std::string_view text, EditSink edit) const {
  constexpr size_t kMaxWholeBytes = 5;
  const auto replaces = [&](size_t begin, size_t size) {
    const std::optional<std::string_view> with = replacement(text.substr(begin, size));
    if (with) edit(begin, begin + size, *with);
    return with.has_value();
  };
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = end_of_grapheme(text, begin);
    if (end - begin <= kMaxWholeBytes && replaces(begin, end - begin)) continue;
    for (size_t size = 0; begin < end; begin += size) {
      size = character_at(text, begin).size;
      replaces(begin, size);
    }
  }
}

}  // namespace turing::tokenizer
