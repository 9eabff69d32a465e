#include "text/grammar/code_set.hpp"

#include <algorithm>
#include <string>

#include "text/tokenizer/utf8.hpp"

namespace turing::grammar {
namespace {

constexpr char32_t kLastCode = 0x10FFFF;
constexpr CodeSet::Range kScalarValues[] = {{0, 0xD7FF}, {0xE000, kLastCode}};

// Splits a range until its ends differ only in one byte, and in later ones that run through every value.
void add_sequences(char32_t low, char32_t high, std::vector<std::vector<ByteSet>>& sequences) {
  const auto split_after = [&](char32_t code) {
    add_sequences(low, code, sequences);
    add_sequences(code + 1, high, sequences);
  };
  for (const char32_t last_of_size : {0x7F, 0x7FF, 0xFFFF}) {
    if (low <= last_of_size && last_of_size < high) return split_after(last_of_size);
  }
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if (high < 0x80 || (low & ~tail) == (high & ~tail)) break;
    if ((low & tail) != 0) return split_after(low | tail);
    if ((high & tail) != tail) return split_after((high & ~tail) - 1);
  }
  std::string first, last;
  tokenizer::append_utf8(low, first);
  tokenizer::append_utf8(high, last);
  std::vector<ByteSet>& sequence = sequences.emplace_back(first.size());
  for (size_t index = 0; index < first.size(); ++index) {
    for (int byte = static_cast<uint8_t>(first[index]); byte <= static_cast<uint8_t>(last[index]); ++byte)
      sequence[index].set(byte);
  }
}

}  // namespace

CodeSet::CodeSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const auto& [least, most] : kScalarValues) {
    for (auto [low, high] : ranges) {
      low = std::max(low, least);
      high = std::min(high, most);
      if (low > high) continue;
      if (!ranges_.empty() && low <= ranges_.back().second + 1) {
        ranges_.back().second = std::max(ranges_.back().second, high);
      } else {
        ranges_.emplace_back(low, high);
      }
    }
  }
}

CodeSet CodeSet::complement() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto& [low, high] : ranges_) {
    if (low > next) gaps.emplace_back(next, low - 1);
    next = high + 1;
  }
  gaps.emplace_back(next, kLastCode);
  return CodeSet(std::move(gaps));
}

bool CodeSet::contains(const CodeSet& other) const {
  return std::ranges::all_of(other.ranges_, [&](const Range& range) {
    const auto own = std::ranges::lower_bound(ranges_, range.second, {}, &Range::second);
    return own != ranges_.end() && own->first <= range.first;
  });
}

bool CodeSet::contains(char32_t code) const {
  const auto own = std::ranges::lower_bound(ranges_, code, {}, &Range::second);
  return own != ranges_.end() && own->first <= code;
}

std::vector<std::vector<ByteSet>> CodeSet::utf8_sequences() const {
  std::vector<std::vector<ByteSet>> sequences;
  ByteSet ascii;
  for (const auto& [low, high] : ranges_) {
    for (char32_t code = low; code <= high && code < 0x80; ++code) ascii.set(code);
    if (high >= 0x80) add_sequences(std::max<char32_t>(low, 0x80), high, sequences);
  }
  if (ascii.any()) sequences.push_back({ascii});
  return sequences;
}

const CodeSet& plain_characters() {
  static const CodeSet plain =
      CodeSet{{0, 0x1F}, {'"', '"'}, {'<', '<'}, {'\\', '\\'}, {0x2028, 0x2029}}.complement();
  return plain;
}

}  // namespace turing::grammar
