#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"

namespace turing::tokenizer {

enum TokenType : int64_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// The NAME of each field tokenizer.ggml.NAME_token_id that templates see, and what they call it.
inline constexpr std::pair<const char*, const char*> kNamedTokens[] = {
    {"bos", "bos_token"}, {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}};

// GGUF stores a byte-level tokenizer's pipeline as a name. This is what a name stands for.
struct GgufPreset {
  void add_steps(Normalizer& normalizer, PreTokenizer& pre_tokenizer) const;

  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;  // each cuts the words of the one before
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;  // unless the file says otherwise
};

std::span<const GgufPreset> gguf_presets();

// Fails for a name that is not known.
const GgufPreset& find_gguf_preset(std::string_view name);

}  // namespace turing::tokenizer
