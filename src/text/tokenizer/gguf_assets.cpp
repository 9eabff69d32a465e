// Text assets from a GGUF file's metadata.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "formats/metadata.hpp"
#include "text/tokenizer/framing.hpp"
#include "text/tokenizer/gguf_presets.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing {
namespace tokenizer {
namespace {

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

// What llama.cpp assumes where a file names no such token.
Token usual_token(std::string_view model, std::string_view name) {
  struct Usual {
    std::string_view model;
    std::string_view name;
    Token token;
  };
  static constexpr Usual kUsual[] = {
      {"llama", "unknown", 0}, {"llama", "bos", 1},        {"llama", "eos", 2}, {"bert", "unknown", 100},
      {"bert", "bos", 101},    {"bert", "seperator", 102}, {"t5", "eos", 1},    {"t5", "unknown", 2}};
  for (const Usual& usual : kUsual)
    if (usual.model == model && usual.name == name) return usual.token;
  return kNoToken;
}

class GgufReader {
 public:
  explicit GgufReader(const Metadata& gguf)
      : gguf_(gguf),
        model_(gguf.get<std::string>("tokenizer.ggml.model")),
        spellings_(gguf.get<std::vector<std::string>>("tokenizer.ggml.tokens")),
        types_(per_token<int64_t>("tokenizer.ggml.token_type", kNormal)) {}

  TextAssets read() {
    if (model_ != "gpt2" && model_ != "llama" && model_ != "bert" && model_ != "t5")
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
    if (model_ == "gpt2") describe_byte_level(recipe);
    if (model_ == "llama") describe_sentencepiece(recipe);
    if (model_ == "bert") describe_word_piece(recipe);
    if (model_ == "t5") describe_unigram(recipe);
    if (const Token separator = named_token("seperator"); separator != kNoToken)  // GGUF's spelling
      recipe.pair_framing = (model_ == "bert" ? bert_pair : roberta_pair)(recipe.framing, separator);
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
    const auto id = value_or<int64_t>(key, usual_token(model_, name));
    if (id == kNoToken || id == UINT32_MAX) return kNoToken;
    if (id < 0 || id >= size()) fail("GGUF field {} is {}, but there are {} tokens", key, id, size());
    return static_cast<Token>(id);
  }

  Token required_token(std::string_view name) const {
    if (named_token(name) == kNoToken) fail("GGUF field tokenizer.ggml.{}_token_id is missing", name);
    return named_token(name);
  }

  std::map<std::string, std::string> special_tokens() const {
    std::map<std::string, std::string> spellings;
    for (const auto& [name, variable] : kNamedTokens)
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
      const bool usual = spelling.starts_with('<') && std::ranges::count(kTurnEnds, spelling) > 0 &&
                         !(end_parts_messages && spelling == "<|end|>");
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
    // GGUF has no field for this. Phi-3's own tokenizer lets its marks take the white space after them.
    const bool is_phi3 = model_ == "llama" && value_or<std::string>("general.architecture", "") == "phi3";
    std::vector<AddedToken> tokens;
    for (Token token = 0; token < size(); ++token) {
      const int64_t type = types_[token];
      if (type < 0 || type > kByte)
        fail("GGUF field tokenizer.ggml.token_type holds the unknown type {}", type);
      if (type != kUnknown && type != kControl && type != kUserDefined) continue;
      const std::string& content = spellings_[token];
      const bool takes_space =
          is_phi3 && content != "<unk>" && content != "<s>" && content != "<|endoftext|>";
      tokens.push_back(
          {.id = token, .content = content, .special = type != kUserDefined, .rstrip = takes_space});
    }
    return tokens;
  }

  Framing framing(bool usually_adds_bos, bool usually_adds_eos = false) const {
    const auto wanted = [&](std::string_view name, bool usually) -> std::vector<Token> {
      if (!value_or(fmt::format("tokenizer.ggml.add_{}_token", name), usually)) return {};
      return {required_token(name)};
    };
    return {wanted("bos", usually_adds_bos), wanted("eos", usually_adds_eos)};
  }

  // The first Llama 3 files name no pipeline, or a relative's.
  std::string preset_name() const {
    constexpr Token kLlama3Bos = 128000;
    const bool is_llama3 = size() > kLlama3Bos && spellings_[kLlama3Bos] == "<|begin_of_text|>";
    if (is_llama3 && value_or<std::string>("tokenizer.ggml.pre", "smaug-bpe") == "smaug-bpe")
      return "llama-bpe";
    return gguf_.get<std::string>("tokenizer.ggml.pre");
  }

  void describe_byte_level(Recipe& recipe) const {
    const GgufPreset& preset = find_gguf_preset(preset_name());
    const auto& merges = gguf_.get<std::vector<std::string>>("tokenizer.ggml.merges");
    Bpe::Rules rules{.options = {.ignore_merges = preset.ignore_merges}};
    rules.merges.reserve(merges.size());
    for (const std::string& line : merges)
      rules.merges.push_back(merge_of(recipe.vocabulary, line, static_cast<int32_t>(rules.merges.size())));
    recipe.rules = std::move(rules);

    preset.add_steps(recipe.normalizer, recipe.pre_tokenizer);
    recipe.framing = framing(preset.adds_bos);
    recipe.decoder.byte_alphabet = true;
  }

  void describe_sentencepiece(Recipe& recipe) const {
    if (value_or("tokenizer.ggml.remove_extra_whitespaces", false))
      fail("GGUF field tokenizer.ggml.remove_extra_whitespaces is not supported");
    const Token unknown = named_token("unknown");
    if (unknown != kNoToken && recipe.vocabulary.spelling(unknown).empty())
      fail("GGUF field tokenizer.ggml.unknown_token_id names an unused token");
    recipe.rules = Bpe::Rules{merges_by_score(recipe.vocabulary),
                              {.byte_fallback = true, .unknown = unknown, .fuse_unknown = true}};

    const bool adds_space = value_or("tokenizer.ggml.add_space_prefix", true);
    recipe.pre_tokenizer.add_space_mark(kSpaceMark,
                                        adds_space ? PrependScheme::kSentencePiece : PrependScheme::kNever);
    recipe.framing = framing(true);
    recipe.decoder = {
        .byte_fallback = true, .space_mark = std::string(kSpaceMark), .strips_leading_space = adds_space};
  }

  // GGUF marks the pieces that open a word, where BERT marks the others.
  void describe_word_piece(Recipe& recipe) const {
    const WordPiece::Rules rules{required_token("unknown")};
    std::vector<std::string> pieces(spellings_.size());
    for (Token token = 0; token < size(); ++token) {
      const std::string_view spelling = recipe.vocabulary.spelling(token);
      if (spelling.starts_with(kSpaceMark)) {
        pieces[token] = spelling.substr(kSpaceMark.size());
      } else if (types_[token] == kNormal) {
        pieces[token] = rules.continuation + std::string(spelling);
      }
    }
    recipe.vocabulary = Vocabulary(std::vector<std::string_view>(pieces.begin(), pieces.end()));
    recipe.rules = rules;

    const bool lowercases =
        value_or("tokenizer.ggml.normalizer.lowercase", recipe.vocabulary.find("A") == kNoToken);
    recipe.normalizer.add_bert(
        {.cleans = true,
         .spaces_ideographs = true,
         .strips_accents = value_or("tokenizer.ggml.normalizer.strip_accents", lowercases),
         .lowercases = lowercases});
    recipe.pre_tokenizer.add_space_split(true);
    recipe.framing = {{required_token(named_token("cls") != kNoToken ? "cls" : "bos")},
                      {required_token("seperator")}};
    recipe.decoder = {.continuation = rules.continuation, .strips_leading_space = true};
  }

  void describe_unigram(Recipe& recipe) const {
    recipe.rules = Unigram::Rules{required_token("unknown"), per_token<double>("tokenizer.ggml.scores", 0)};
    if (const auto* map = gguf_.find<std::vector<int64_t>>("tokenizer.ggml.precompiled_charsmap"))
      recipe.normalizer.add_character_map(CharacterMap(std::string(map->begin(), map->end())));
    const bool adds_space = value_or("tokenizer.ggml.add_space_prefix", false);
    if (value_or("tokenizer.ggml.remove_extra_whitespaces", false)) {
      if (!adds_space) fail("GGUF field tokenizer.ggml.remove_extra_whitespaces needs add_space_prefix");
      recipe.pre_tokenizer.add_space_split();
    }
    recipe.pre_tokenizer.add_space_mark(kSpaceMark,
                                        adds_space ? PrependScheme::kAlways : PrependScheme::kNever);
    recipe.framing = framing(false, true);
    recipe.decoder = {.space_mark = std::string(kSpaceMark), .strips_leading_space = adds_space};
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
