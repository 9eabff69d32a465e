#include "server/openai/spelling.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace turing::server::openai {
namespace {

Json describe_token(const Tokenizer& tokenizer, Token token, float logprob) {
  return {{"token", token_name(tokenizer, token)},
          {"logprob", shown_logprob(logprob)},
          {"bytes", token_bytes(tokenizer, token)}};
}

}  // namespace

std::string token_name(const Tokenizer& tokenizer, Token token, std::string_view prefix) {
  const std::string_view bytes = tokenizer.bytes(token);
  if (is_utf8(bytes)) return std::string(bytes);
  std::string name(prefix);
  for (const uint8_t byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

Json token_bytes(const Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.bytes(token);
  return std::vector<uint8_t>(bytes.begin(), bytes.end());
}

Json describe_score(const Tokenizer& tokenizer, Token token, const TokenScore& score) {
  Json entry = describe_token(tokenizer, token, score.logprob);
  Json& likeliest = entry["top_logprobs"] = Json::array();
  for (const auto& [other, logprob] : score.likeliest)
    likeliest.push_back(describe_token(tokenizer, other, logprob));
  return entry;
}

std::string Speller::push(Token token) {
  if (!tokenizer_->is_control(token)) return detokenizer_.push(token);
  return detokenizer_.finish().append(tokenizer_->bytes(token));
}

std::string spell(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  Speller speller(tokenizer);
  std::string text;
  for (const Token token : tokens) text += speller.push(token);
  return text + speller.finish();
}

}  // namespace turing::server::openai
