#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.hpp"

namespace turing::tokenizer {

inline constexpr Token kNoToken = -1;
inline constexpr int kMaxTokens = 1 << 21;
inline constexpr size_t kMaxTokenBytes = 4096;

// Many short strings in one allocation.
class StringTable {
 public:
  void push_back(std::string_view text);
  int size() const { return static_cast<int>(offsets_.size()) - 1; }
  std::string_view operator[](int index) const {
    return {bytes_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> offsets_ = {0};
};

// Tokens as the model's files spell them ("Ġthe", "▁the", "<0x0A>"), by id and by spelling.
class Vocabulary {
 public:
  // An empty spelling leaves its id unused.
  explicit Vocabulary(std::span<const std::string_view> spellings);

  int size() const { return spellings_.size(); }
  std::string_view spelling(Token token) const { return spellings_[token]; }
  // kNoToken when there is none.
  Token find(std::string_view spelling) const;

 private:
  size_t slot_of(std::string_view spelling, uint64_t hash) const;

  StringTable spellings_;
  // Open addressing, at most half full. A slot has a token in its low bits and a tag from the hash above
  // them, so that a probe seldom has to fetch a spelling; it is 0 while empty.
  std::vector<uint32_t> slots_;
};

}  // namespace turing::tokenizer
