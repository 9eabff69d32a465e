#include "text/tokenizer/vocabulary.hpp"

#include <bit>
#include <functional>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {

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
  slots_.assign(std::bit_ceil(2 * spellings.size()), kNoToken);
  for (const std::string_view spelling : spellings) {
    spellings_.push_back(spelling);
    if (!spelling.empty()) slots_[slot_of(spelling)] = size() - 1;
  }
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(spelling) & mask;
  while (slots_[slot] != kNoToken && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace turing::tokenizer
