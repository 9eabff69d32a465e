#include "text/tokenizer/gguf_presets.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

// The patterns are those of each model's own tokenizer.json.
#define CONTRACTION R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define LEAD R"([^\r\n\p{L}\p{N}]?)"
#define UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define SYMBOLS R"( ?[^\s\p{L}\p{N}]+)"
#define SPACES R"(\s*[\r\n]+|\s+(?!\S)|\s+)"

constexpr std::string_view kLlama3 =
    CONTRACTION "|" LEAD R"(\p{L}+|\p{N}{1,3}|)" SYMBOLS R"([\r\n]*|)" SPACES;
constexpr std::string_view kQwen2 = CONTRACTION "|" LEAD R"(\p{L}+|\p{N}|)" SYMBOLS R"([\r\n]*|)" SPACES;
constexpr std::string_view kQwen35 =
    CONTRACTION "|" LEAD R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)" SPACES;
constexpr std::string_view kTekken =
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER R"(*|\p{N}|)" SYMBOLS R"([\r\n/]*|)" SPACES;
constexpr std::string_view kGpt4o =
    LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION R"(?|\p{N}{1,3}|)" SYMBOLS
               R"([\r\n/]*|)" SPACES;
constexpr std::string_view kDeepSeekV3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)" SPACES;

}  // namespace

void GgufPreset::add_steps(Normalizer& normalizer, PreTokenizer& pre_tokenizer) const {
  if (nfc) normalizer.add_unicode_form(UnicodeForm::kNfc);
  for (const std::string_view pattern : patterns) pre_tokenizer.add_split(Pattern::regex(pattern));
  pre_tokenizer.add_byte_alphabet();
}

std::span<const GgufPreset> gguf_presets() {
  static const std::vector<GgufPreset> presets = {
      {.names = {"gpt-2", "phi-2", "granite-docling", "exaone4", "roberta-bpe"}, .patterns = {kGpt2Words}},
      {.names = {"olmo", "mpt"}, .patterns = {kGpt2Words}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "command-r"}, .patterns = {R"(\p{N})", kGpt2Words}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
       .patterns = {kLlama3},
       .ignore_merges = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3}},
      {.names = {"glm4", "glm5"}, .patterns = {kLlama3}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .nfc = true},
      {.names = {"qwen35"}, .patterns = {kQwen35}, .nfc = true},
      {.names = {"stablelm2"}, .patterns = {kQwen2}},
      {.names = {"tekken", "pixtral"}, .patterns = {kTekken}, .ignore_merges = true, .adds_bos = true},
      {.names = {"gpt-4o", "llama4"}, .patterns = {kGpt4o}},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)",
                    R"(\p{N})"}},
      {.names = {"deepseek-v3", "joyai-llm"},
       .patterns = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", kDeepSeekV3}},
  };
  return presets;
}

const GgufPreset& find_gguf_preset(std::string_view name) {
  for (const GgufPreset& preset : gguf_presets())
    if (std::ranges::count(preset.names, name) > 0) return preset;
  fail("GGUF field tokenizer.ggml.pre is {}, which is not supported", excerpt(name));
}

}  // namespace turing::tokenizer
