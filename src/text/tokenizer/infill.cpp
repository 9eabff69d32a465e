#include "text/tokenizer/infill.hpp"

namespace turing::tokenizer {
namespace {

struct Spellings {
  std::string_view prefix;
  std::string_view suffix;
  std::string_view middle;
};

constexpr Spellings kSpellings[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},     // Qwen, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},           // StarCoder, Granite
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},           // SantaCoder
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},     // DeepSeek
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                             // Code Llama
    {"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},  // GLM
    {"[PREFIX]", "[SUFFIX]", ""},                               // Codestral
};

// A model that has filled the gap ends the file or starts the next, and a chat model's end tokens do neither.
constexpr std::string_view kEnds[] = {"<|endoftext|>", "<|fim_pad|>", "<|file_sep|>",       "<|repo_name|>",
                                      "<fim_pad>",     "<file_sep>",  "<|file_separator|>", "▁<EOT>"};

std::optional<Token> token_spelled(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::vector<Token> tokens = tokenizer.encode({std::string(spelling)});
  if (tokens.empty() || tokenizer.bytes(tokens.back()) != spelling) return std::nullopt;
  return tokens.back();
}

std::optional<InfillTokens> spelled_tokens(const Tokenizer& tokenizer) {
  for (const Spellings& spellings : kSpellings) {
    const auto prefix = token_spelled(tokenizer, spellings.prefix);
    const auto suffix = token_spelled(tokenizer, spellings.suffix);
    const auto middle = token_spelled(tokenizer, spellings.middle);
    if (prefix && suffix && (middle || spellings.middle.empty())) return {{*prefix, *suffix, middle}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<InfillTokens> find_infill_tokens(const Tokenizer& tokenizer,
                                               std::optional<InfillTokens> named) {
  std::optional<InfillTokens> infill = spelled_tokens(tokenizer);
  if (!infill) infill = std::move(named);
  if (!infill) return std::nullopt;
  infill->ends = {infill->prefix, infill->suffix};
  if (infill->middle) infill->ends.push_back(*infill->middle);
  for (const std::string_view spelling : kEnds)
    if (const auto token = token_spelled(tokenizer, spelling)) infill->ends.push_back(*token);
  return infill;
}

}  // namespace turing::tokenizer
