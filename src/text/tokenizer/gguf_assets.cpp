// Text assets from a GGUF file's metadata.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "formats/metadata.hpp"
#include "text/tokenizer/gguf_presets.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing {
namespace tokenizer {
namespace {

enum TokenType : int64_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// Many files name one end token although the model ends its turns with another.
constexpr std::string_view kTurnEnds[] = {"<|im_end|>",
                                          "<|eot_id|>",
                                          "<|eom_id|>",
                                          "<|eot|>",
                                          "<|end|>",
                                          "<|return|>",
                                          "<|call|>",
                                          "<|EOT|>",
                                          "<end_of_turn>",
                                          "<|endoftext|>",
                                          "<|end_of_text|>",
                                          "<end_of_utterance>",
                                          "<｜end▁of▁sentence｜>"};

// Higher scores get lower ranks, and equal ones the same: a float's bits order like a signed integer once
// those of negative numbers are flipped.
int32_t rank_of(double score) {
  if (std::isnan(score)) fail("GGUF field tokenizer.ggml.scores holds a NaN");
  const auto bits = std::bit_cast<int32_t>(0.0F - static_cast<float>(score));
  return bits < 0 ? bits ^ 0x7FFFFFFF : bits;
}

Token sentencepiece_default(std::string_view name) {
  if (name == "unknown") return 0;
  if (name == "bos") return 1;
  return name == "eos" ? 2 : kNoToken;
}

class GgufReader {
 public:
  explicit GgufReader(const Metadata& gguf)
      : gguf_(gguf),
        model_(gguf.get<std::string>("tokenizer.ggml.model")),
        spellings_(gguf.get<std::vector<std::string>>("tokenizer.ggml.tokens")),
        types_(per_token<int64_t>("tokenizer.ggml.token_type", kNormal)) {}

  TextAssets read() {
    if (model_ != "gpt2" && model_ != "llama")
      fail("GGUF field tokenizer.ggml.model is {}, which is not supported", excerpt(model_));
    TextAssets assets;
    assets.chat_template = value_or<std::string>("tokenizer.chat_template", "");
    assets.tool_chat_template = value_or<std::string>("tokenizer.chat_template.tool_use", "");
    assets.frames_chats = true;  // llama.cpp adds BOS, so some exporters take it out of the template
    assets.special_tokens = special_tokens();
    assets.end_tokens = end_tokens();
    for (const Token token : assets.end_tokens) types_[token] = kControl;

    Recipe recipe{vocabulary()};
    recipe.added_tokens = added_tokens();
    if (model_ == "gpt2") {
      describe_byte_level(recipe);
    } else {
      describe_sentencepiece(recipe);
    }
    recipe.infill = infill_tokens();
    add_tokenizer(assets, std::move(recipe));
    return assets;
  }

 private:
  Token size() const { return static_cast<Token>(spellings_.size()); }

  template <class T>
  T value_or(std::string_view key, const T& absent) const {
    const T* value = gguf_.find<T>(key);
    return value != nullptr ? *value : absent;
  }

  template <class T>
  std::vector<T> per_token(std::string_view key, T absent) const {
    auto values = value_or(key, std::vector<T>(spellings_.size(), absent));
    if (values.size() != spellings_.size())
      fail("GGUF field {} has {} entries for {} tokens", key, values.size(), spellings_.size());
    return values;
  }

  // kNoToken when the file names none, which some writers spell as -1.
  Token named_token(std::string_view name) const {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", name);
    const auto id = value_or<int64_t>(key, model_ == "llama" ? sentencepiece_default(name) : kNoToken);
    if (id == kNoToken || id == UINT32_MAX) return kNoToken;
    if (id < 0 || id >= size()) fail("GGUF field {} is {}, but there are {} tokens", key, id, size());
    return static_cast<Token>(id);
  }

  std::map<std::string, std::string> special_tokens() const {
    std::map<std::string, std::string> spellings;
    for (const auto& [name, variable] : {std::pair{"bos", "bos_token"},
                                         {"eos", "eos_token"},
                                         {"unknown", "unk_token"},
                                         {"padding", "pad_token"}})
      if (const Token token = named_token(name); token != kNoToken) spellings[variable] = spellings_[token];
    return spellings;
  }

  std::vector<Token> end_tokens() const {
    const Token named[] = {named_token("eos"), named_token("eot"), named_token("eom")};
    // Where "<|return|>" ends a turn, "<|end|>" only parts the messages within it.
    const bool end_parts_messages = std::ranges::count(spellings_, "<|return|>") > 0;
    std::vector<Token> tokens;
    for (Token token = 0; token < size(); ++token) {
      const std::string& spelling = spellings_[token];
      const bool usual =
          std::ranges::count(kTurnEnds, spelling) > 0 && !(end_parts_messages && spelling == "<|end|>");
      if (usual || std::ranges::count(named, token) > 0) tokens.push_back(token);
    }
    return tokens;
  }

  // Earlier files have the longer names.
  std::optional<InfillTokens> infill_tokens() const {
    for (const auto& names : {std::array{"fim_pre", "fim_suf", "fim_mid"}, {"prefix", "suffix", "middle"}}) {
      const Token prefix = named_token(names[0]), suffix = named_token(names[1]),
                  middle = named_token(names[2]);
      if (prefix != kNoToken && suffix != kNoToken && middle != kNoToken) return {{prefix, suffix, middle}};
    }
    return std::nullopt;
  }

  // Unused tokens only pad the list. Byte-level user-defined ones are plain text, not spellings: "ü" is
  // that letter and not the byte 0xFC. In ASCII the two agree, and merges may refer to the token.
  Vocabulary vocabulary() const {
    std::vector<std::string_view> spellings(spellings_.begin(), spellings_.end());
    for (Token token = 0; token < size(); ++token) {
      const bool is_plain_text = model_ == "gpt2" && types_[token] == kUserDefined &&
                                 to_byte_alphabet(spellings[token]) != spellings[token];
      if (types_[token] == kUnused || is_plain_text) spellings[token] = "";
    }
    return Vocabulary(spellings);
  }

  std::vector<AddedToken> added_tokens() const {
    std::vector<AddedToken> tokens;
    for (Token token = 0; token < size(); ++token) {
      const int64_t type = types_[token];
      if (type < 0 || type > kByte)
        fail("GGUF field tokenizer.ggml.token_type holds the unknown type {}", type);
      if (type == kUnknown || type == kControl || type == kUserDefined)
        tokens.push_back({.id = token, .content = spellings_[token], .special = type != kUserDefined});
    }
    return tokens;
  }

  Framing framing(bool usually_adds_bos) const {
    const auto wanted = [&](std::string_view name, bool usually) -> std::vector<Token> {
      if (!value_or(fmt::format("tokenizer.ggml.add_{}_token", name), usually)) return {};
      if (named_token(name) == kNoToken) fail("GGUF field tokenizer.ggml.{}_token_id is missing", name);
      return {named_token(name)};
    };
    return {wanted("bos", usually_adds_bos), wanted("eos", false)};
  }

  void describe_byte_level(Recipe& recipe) const {
    const GgufPreset& preset = find_gguf_preset(gguf_.get<std::string>("tokenizer.ggml.pre"));
    const auto& merges = gguf_.get<std::vector<std::string>>("tokenizer.ggml.merges");
    recipe.merges.reserve(merges.size());
    for (const std::string& line : merges)
      recipe.merges.push_back(merge_of(recipe.vocabulary, line, static_cast<int32_t>(recipe.merges.size())));
    recipe.options.ignore_merges = preset.ignore_merges;

    if (preset.nfc) recipe.normalizer.add_unicode_form(UnicodeForm::kNfc);
    if (value_or("tokenizer.ggml.add_space_prefix", false))
      recipe.pre_tokenizer.add_space_mark(" ", PrependScheme::kAlways);
    for (const std::string_view pattern : preset.patterns)
      recipe.pre_tokenizer.add_split(Pattern::regex(pattern));
    recipe.pre_tokenizer.add_byte_alphabet();
    recipe.framing = framing(preset.adds_bos);
    recipe.decoder.byte_alphabet = true;
  }

  void describe_sentencepiece(Recipe& recipe) const {
    if (value_or("tokenizer.ggml.remove_extra_whitespaces", false))
      fail("GGUF field tokenizer.ggml.remove_extra_whitespaces is not supported");
    recipe.merges = merges_by_score(recipe.vocabulary);
    recipe.options = {.byte_fallback = true, .unknown = named_token("unknown"), .fuse_unknown = true};
    if (recipe.options.unknown != kNoToken && recipe.vocabulary.spelling(recipe.options.unknown).empty())
      fail("GGUF field tokenizer.ggml.unknown_token_id names an unused token");

    const bool adds_space = value_or("tokenizer.ggml.add_space_prefix", true);
    if (adds_space) recipe.normalizer.add_prepend(kSpaceMark);
    recipe.pre_tokenizer.add_space_mark(kSpaceMark, PrependScheme::kNever);
    recipe.framing = framing(true);
    recipe.decoder = {
        .byte_fallback = true, .space_mark = std::string(kSpaceMark), .strips_leading_space = adds_space};
  }

  // SentencePiece joins any two neighbours that spell a piece, the best-scored piece first.
  std::vector<Merge> merges_by_score(const Vocabulary& vocabulary) const {
    const std::vector<double> scores = per_token<double>("tokenizer.ggml.scores", 0);
    std::vector<Merge> merges;
    for (Token token = 0; token < size(); ++token) {
      if (types_[token] == kByte) continue;
      const std::string_view piece = vocabulary.spelling(token);
      for (size_t cut = 0; !piece.empty() && (cut += character_at(piece, cut).size) < piece.size();) {
        const Token left = vocabulary.find(piece.substr(0, cut));
        const Token right = left == kNoToken ? kNoToken : vocabulary.find(piece.substr(cut));
        if (right != kNoToken) merges.push_back({left, right, token, rank_of(scores[token])});
      }
    }
    return merges;
  }

  const Metadata& gguf_;
  const std::string& model_;
  const std::vector<std::string>& spellings_;
  std::vector<int64_t> types_;
};

}  // namespace
}  // namespace tokenizer

TextAssets load_text_assets(const Metadata& gguf) { return tokenizer::GgufReader(gguf).read(); }

}  // namespace turing
