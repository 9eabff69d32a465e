#pragma once

#include <span>
#include <string>

#include "base/json.hpp"
#include "engine/event.hpp"
#include "text/tokenizer/detokenizer.hpp"

// How tokens and their scores are shown to a client.
namespace turing::server::openai {

// The token's text, or `prefix` and escapes such as \xf0\x9f when its bytes are not whole characters.
std::string token_name(const Tokenizer& tokenizer, Token token, std::string_view prefix = "");
// An array of numbers.
Json token_bytes(const Tokenizer& tokenizer, Token token);

// JSON has no infinity; this is OpenAI's number for what cannot happen.
inline float shown_logprob(float logprob) { return logprob > -9999 ? logprob : -9999; }
// An element of a chat's `logprobs.content`.
Json describe_score(const Tokenizer& tokenizer, Token token, const TokenScore& score);

// A `Detokenizer` for prompts, which spells control tokens out.
class Speller {
 public:
  explicit Speller(const Tokenizer& tokenizer)
      : tokenizer_(&tokenizer), detokenizer_(tokenizer, Detokenizer::Start::kNewText) {}

  std::string push(Token token);
  std::string finish() { return detokenizer_.finish(); }

 private:
  const Tokenizer* tokenizer_;
  Detokenizer detokenizer_;
};

std::string spell(const Tokenizer& tokenizer, std::span<const Token> tokens);

}  // namespace turing::server::openai
