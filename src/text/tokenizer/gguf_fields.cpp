// Text assets as a GGUF file's metadata.

#include "text/tokenizer/gguf_fields.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "text/tokenizer/gguf_presets.hpp"
#include "text/tokenizer/tokenizer_json.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing {
namespace tokenizer {
namespace {

// GGUF names a pipeline instead of describing it, and one pattern has many spellings, so pipelines are told
// apart by what they make of this text. Presets with different steps cut it differently.
constexpr std::string_view kProbe =
    "It's HERE'S camelCase, they'LL pay $1234567.89 or  42%!\n\n\tx = f(y)/z;\r\n//path/to\n/-b_c   \n "
    "cafe\u0301 caf\u00e9 \ufb01n \uff21\u00b2 \u0661\u0662\u0663\u0664 "
    "ab\u4e2d\u6587\u3042\u30ab\ud55c\uae00cd "
    "\u0928\u092e\u0938\u094d\u0924\u0947 \u0416\u0443\u043a \U0001f600\u200d\u2014\u00a0end.  ";

[[noreturn]] void refuse(std::string_view what) {
  fail("GGUF cannot express this model's tokenizer: {}", what);
}

std::vector<std::string> words_of(std::string_view text, const Normalizer& normalizer,
                                  const PreTokenizer& pre_tokenizer) {
  std::vector<std::string> words;
  const MarkedText normalized = normalizer.normalize({std::string(text)});
  pre_tokenizer.split({normalized.text, true}, [&](Word word) { words.emplace_back(word.text); });
  return words;
}

const GgufPreset& match_preset(const Recipe& recipe, bool ignore_merges) {
  const std::vector<std::string> words = words_of(kProbe, recipe.normalizer, recipe.pre_tokenizer);
  const GgufPreset* match = nullptr;
  for (const GgufPreset& preset : gguf_presets()) {
    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    preset.add_steps(normalizer, pre_tokenizer);
    if (words_of(kProbe, normalizer, pre_tokenizer) != words) continue;
    if (preset.ignore_merges == ignore_merges) return preset;
    match = &preset;  // merges usually reach every token, and then this makes no difference
  }
  if (match == nullptr) refuse("its normalizer and pre_tokenizer are none of those that GGUF has a name for");
  return *match;
}

class FieldWriter {
 public:
  FieldWriter(const Recipe& recipe, const TextAssets& assets, int vocabulary)
      : recipe_(recipe), assets_(assets), spellings_(vocabulary), types_(vocabulary) {}

  Metadata write(std::span<const Token> end_tokens) {
    const auto* rules = std::get_if<Bpe::Rules>(&recipe_.rules);
    if (rules == nullptr) refuse("its model is not BPE");
    list_tokens();
    if (recipe_.decoder.byte_alphabet) {
      describe_byte_level(*rules);
    } else {
      describe_sentencepiece(*rules);
    }
    name_special_tokens();
    set("tokens", spellings_);
    set("token_type", std::move(types_));
    if (!assets_.chat_template.empty()) fields_.entries["tokenizer.chat_template"] = assets_.chat_template;
    if (!assets_.tool_chat_template.empty()) {
      fields_.entries["tokenizer.chat_template.tool_use"] = assets_.tool_chat_template;
      fields_.entries["tokenizer.chat_templates"] = std::vector<std::string>{"tool_use"};
    }

    const TextAssets read_back = load_text_assets(fields_);
    if (read_back.tokenizer->encode_prompt(kProbe) != assets_.tokenizer->encode_prompt(kProbe))
      refuse("a sample text would get other tokens");
    name_end_tokens(end_tokens, read_back.end_tokens);
    return std::move(fields_);
  }

 private:
  Token size() const { return static_cast<Token>(spellings_.size()); }

  void set(std::string_view name, Metadata::Value value) {
    fields_.entries[fmt::format("tokenizer.ggml.{}", name)] = std::move(value);
  }

  void set_token(std::string_view name, Token token) {
    set(fmt::format("{}_token_id", name), int64_t{token});
  }

  // One for each embedding. Those past the vocabulary were added by one file or another.
  void list_tokens() {
    const Tokenizer& tokenizer = *assets_.tokenizer;
    const Vocabulary& vocabulary = recipe_.vocabulary;
    std::set<Token> added;
    for (const AddedToken& token : recipe_.added_tokens) {
      // Gemma adds runs of marked spaces, which text reaches only by merges.
      if (token.content.find(kSpaceMark) == std::string::npos || vocabulary.find(token.content) != token.id)
        added.insert(token.id);
    }
    std::set<std::string_view> seen;
    for (Token token = 0; token < size(); ++token) {
      const std::string_view listed = token < vocabulary.size() ? vocabulary.spelling(token) : "";
      types_[token] = tokenizer.is_control(token)               ? kControl
                      : added.contains(token) || listed.empty() ? kUserDefined
                                                                : kNormal;
      spellings_[token] = listed.empty() ? tokenizer.bytes(token) : listed;
      if (spellings_[token].empty())
        spellings_[token] = fmt::format("[PAD{}]", token), types_[token] = kUnused;
      if (!seen.insert(spellings_[token]).second)
        refuse(fmt::format("two tokens are spelled {}", excerpt(spellings_[token])));
    }
  }

  void describe_byte_level(const Bpe::Rules& rules) {
    const GgufPreset& preset = match_preset(recipe_, rules.options.ignore_merges);
    std::vector<std::string> merges;
    merges.reserve(rules.merges.size());
    for (const Merge& merge : rules.merges) {
      merges.push_back(fmt::format("{} {}", recipe_.vocabulary.spelling(merge.left),
                                   recipe_.vocabulary.spelling(merge.right)));
    }
    set("model", std::string("gpt2"));
    set("pre", std::string(preset.names.front()));
    set("merges", std::move(merges));
  }

  // SentencePiece has no merges but scores: a piece that is merged earlier scores higher.
  void describe_sentencepiece(const Bpe::Rules& rules) {
    if (!rules.options.byte_fallback || recipe_.decoder.space_mark != kSpaceMark)
      refuse("it is neither byte-level nor SentencePiece with byte_fallback");
    std::vector<double> scores(size(), -static_cast<double>(rules.merges.size()));
    for (const Merge& merge : rules.merges) {
      if (merge.result < size()) scores[merge.result] = std::max<double>(scores[merge.result], -merge.rank);
    }
    for (int byte = 0; byte < 256; ++byte) {
      const Token token = recipe_.vocabulary.find(fallback_spelling(byte));
      if (token != kNoToken && token < size()) types_[token] = kByte;
    }
    if (const Token unknown = rules.options.unknown; unknown != kNoToken && unknown < size()) {
      types_[unknown] = kUnknown;
      set_token("unknown", unknown);
    }
    const std::vector<std::string> words = words_of("a", recipe_.normalizer, recipe_.pre_tokenizer);
    set("model", std::string("llama"));
    set("scores", std::move(scores));
    set("add_space_prefix", !words.empty() && words.front().starts_with(kSpaceMark));
  }

  void name_special_tokens() {
    for (const auto& [name, variable] : kNamedTokens) {
      const auto spelling = assets_.special_tokens.find(variable);
      if (spelling == assets_.special_tokens.end()) continue;
      const auto token =
          static_cast<Token>(std::ranges::find(spellings_, spelling->second) - spellings_.begin());
      if (token < size()) set_token(name, token);
    }
    for (const auto& [name, tokens] :
         {std::pair{"bos", assets_.framing.before}, {"eos", assets_.framing.after}}) {
      if (tokens.size() > 1) refuse("it puts several tokens at one end of a text");
      if (!tokens.empty()) set_token(name, tokens.front());
      set(fmt::format("add_{}_token", name), !tokens.empty());
    }
  }

  // Readers know most of them by their spelling, and there are three fields for the rest.
  void name_end_tokens(std::span<const Token> wanted, std::vector<Token> known) {
    std::vector<std::string_view> fields{"eom", "eot"};
    if (!fields_.entries.contains("tokenizer.ggml.eos_token_id")) fields.emplace_back("eos");
    for (const Token token : wanted) {
      if (token >= size() || std::ranges::count(known, token) > 0) continue;
      known.push_back(token);
      if (fields.empty()) refuse(fmt::format("there is no field left for end token {}", token));
      set_token(fields.back(), token);
      fields.pop_back();
    }
  }

  const Recipe& recipe_;
  const TextAssets& assets_;
  std::vector<std::string> spellings_;
  std::vector<int64_t> types_;
  Metadata fields_;
};

}  // namespace
}  // namespace tokenizer

Metadata gguf_text_fields(const File& tokenizer_json, const TextAssets& assets, int vocabulary,
                          std::span<const Token> end_tokens) {
  using namespace tokenizer;
  std::optional<Recipe> recipe;
  read_json_file(tokenizer_json, [&](JsonField root) { recipe = read_tokenizer_json(root); });
  return FieldWriter(recipe.value(), assets, vocabulary).write(end_tokens);
}

}  // namespace turing
