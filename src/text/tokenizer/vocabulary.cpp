#include "text/tokenizer/vocabulary.hpp"

#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

constexpr uint32_t kTokenMask = kMaxTokens - 1;

template <class Word>
uint64_t word_at(const char* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Building a vocabulary looks up about a million spellings, nearly all of a few bytes, and a model's start
// waits for that. So the last bytes are read as words that may overlap, with no loop over them.
uint64_t hash_of(std::string_view text) {
  uint64_t hash = text.size();
  const auto stir = [&](uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  };
  for (stir(0); text.size() > 8; text.remove_prefix(8)) stir(word_at<uint64_t>(text.data()));
  const char* bytes = text.data();
  if (const size_t size = text.size(); size >= 4) {
    stir(word_at<uint32_t>(bytes) << 32 | word_at<uint32_t>(bytes + size - 4));
  } else if (size > 0) {
    stir(word_at<uint8_t>(bytes) << 16 | word_at<uint8_t>(bytes + size / 2) << 8 |
         word_at<uint8_t>(bytes + size - 1));
  }
  stir(0);
  return hash;
}

uint32_t tag_of(uint64_t hash) { return (hash >> 32 | kMaxTokens) & ~kTokenMask; }

}  // namespace

void StringTable::push_back(std::string_view text) {
  constexpr size_t kMaxBytes = 256 << 20;
  if (text.size() > kMaxTokenBytes) fail("token {} is longer than {} bytes", excerpt(text), kMaxTokenBytes);
  if (bytes_.size() > kMaxBytes) fail("the vocabulary is larger than {} bytes", kMaxBytes);
  bytes_ += text;
  offsets_.push_back(bytes_.size());
}

Vocabulary::Vocabulary(std::span<const std::string_view> spellings) {
  if (spellings.empty() || spellings.size() > kMaxTokens)
    fail("the vocabulary has {} tokens; it needs 1 to {}", spellings.size(), kMaxTokens);
  slots_.assign(std::bit_ceil(2 * spellings.size()), 0);
  for (const std::string_view spelling : spellings) {
    spellings_.push_back(spelling);
    const uint64_t hash = hash_of(spelling);
    if (!spelling.empty()) slots_[slot_of(spelling, hash)] = tag_of(hash) | (size() - 1);
  }
}

Token Vocabulary::find(std::string_view spelling) const {
  const uint32_t slot = slots_[slot_of(spelling, hash_of(spelling))];
  return slot == 0 ? kNoToken : static_cast<Token>(slot & kTokenMask);
}

size_t Vocabulary::slot_of(std::string_view spelling, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t index = hash & mask;; index = (index + 1) & mask) {
    const uint32_t slot = slots_[index];
    if (slot == 0 || ((slot & ~kTokenMask) == tag_of(hash) && spellings_[slot & kTokenMask] == spelling))
      return index;
  }
}

}  // namespace turing::tokenizer
