#pragma once

#include <string_view>
#include <vector>

namespace turing::tokenizer {

// GGUF stores a byte-level tokenizer's pipeline as a name. This is what a name stands for.
struct GgufPreset {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;  // each cuts the words of the one before
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;  // unless the file says otherwise
};

// Fails for a name that is not known.
const GgufPreset& find_gguf_preset(std::string_view name);

}  // namespace turing::tokenizer
