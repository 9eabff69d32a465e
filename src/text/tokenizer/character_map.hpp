#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/unicode_form.hpp"

namespace turing::tokenizer {

// SentencePiece's precompiled normalisation: short runs of characters, and what replaces each.
class CharacterMap {
 public:
  // The size of a double-array trie, the trie, then the replacements that it points to, each ending in NUL.
  explicit CharacterMap(std::string_view stored);

  void find_edits(std::string_view text, EditSink edit) const;

 private:
  // For the shortest run that `text` starts with.
  std::optional<std::string_view> replacement(std::string_view text) const;
  uint32_t unit(size_t index) const { return index < units_.size() ? units_[index] : 0; }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace turing::tokenizer
