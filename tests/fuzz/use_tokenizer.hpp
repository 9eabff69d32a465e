#pragma once

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/tokenizer/detokenizer.hpp"

namespace turing::fuzz {

inline void use_tokenizer(const TextAssets& assets, std::string_view text) {
  const Tokenizer& tokenizer = *assets.tokenizer;
  Detokenizer detokenizer(tokenizer, Detokenizer::Start::kNewText);
  const auto decode = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) {
      invariant(token >= 0 && token < tokenizer.size(), "a token is in its vocabulary");
      invariant(is_utf8(detokenizer.push(token)), "decoded text is UTF-8");
    }
  };
  decode(assets.end_tokens);
  decode(tokenizer.encode_prompt(text));
  if (!text.empty()) decode(tokenizer.encode({std::string(text), {{0, text.size()}}}));
}

}  // namespace turing::fuzz
