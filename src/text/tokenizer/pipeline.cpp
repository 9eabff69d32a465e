#include "text/tokenizer/pipeline.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "text/tokenizer/infill.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

constexpr size_t kMaxTextBytes = 64 << 20;

using Range = MarkedText::Range;

MarkedText slice(const MarkedText& text, Range range) {
  MarkedText part{text.text.substr(range.begin, range.end - range.begin)};
  for (const Range quoted : quoted_from(text, range.begin)) {
    if (quoted.begin >= range.end) break;
    part.quoted.push_back(
        {std::max(quoted.begin, range.begin) - range.begin, std::min(quoted.end, range.end) - range.begin});
  }
  return part;
}

std::vector<Token> reserved_ids(std::span<const AddedToken> tokens) {
  std::vector<Token> ids;
  for (const AddedToken& token : tokens)
    if (token.is_reserved()) ids.push_back(token.id);
  return ids;
}

// Docling's models write a document's structure in tags that their vocabulary calls special, and are meant to
// be decoded with those kept. Only the marks of turns and images are control tokens there.
void show_document_tags(std::span<AddedToken> tokens) {
  if (std::ranges::count(tokens, "<doctag>", &AddedToken::content) == 0) return;
  constexpr std::string_view kOfControls[] = {"<|", "utterance", "image", "img", "<row_"};
  for (AddedToken& token : tokens) {
    const auto has = [&](std::string_view part) { return token.content.find(part) != std::string::npos; };
    if (std::ranges::none_of(kOfControls, has)) token.special = false;
  }
}

using WordModel = std::variant<Bpe, WordPiece, Unigram>;

WordModel word_model(const Recipe& recipe) {
  const std::vector<Token> reserved = reserved_ids(recipe.added_tokens);
  if (const auto* rules = std::get_if<Bpe::Rules>(&recipe.rules))
    return Bpe(recipe.vocabulary, reserved, *rules);
  if (const auto* rules = std::get_if<WordPiece::Rules>(&recipe.rules))
    return WordPiece(recipe.vocabulary, reserved, *rules);
  return Unigram(recipe.vocabulary, reserved, std::get<Unigram::Rules>(recipe.rules));
}

// Added tokens, normalisation, words, and the tokens of each word.
class Pipeline final : public Tokenizer {
 public:
  explicit Pipeline(Recipe recipe)
      : normalizer_(std::move(recipe.normalizer)),
        original_tokens_(recipe.added_tokens, nullptr),
        normalized_tokens_(recipe.added_tokens, &normalizer_),
        pre_tokenizer_(std::move(recipe.pre_tokenizer)),
        word_model_(word_model(recipe)),
        framing_(std::move(recipe.framing)),
        adds_leading_space_(recipe.decoder.strips_leading_space) {
    tabulate_bytes(recipe.vocabulary, recipe.added_tokens, recipe.decoder);
    for (const auto* tokens : {&framing_.before, &framing_.after})
      for (const Token token : *tokens)
        if (!holds(token)) fail("token {}, which frames a prompt, is not in the vocabulary", token);
  }

  std::vector<Token> encode(const MarkedText& text) const override {
    if (text.text.size() > kMaxTextBytes)
      fail("the text has {} bytes; the limit is {}", text.text.size(), kMaxTextBytes);
    require_utf8(text.text, "the text");
    std::vector<Token> tokens;
    original_tokens_.split(
        text, [&](Range range) { encode_between_tokens(slice(text, range), range.begin == 0, tokens); },
        [&](Token token) { tokens.push_back(token); });
    return tokens;
  }

  std::vector<Token> encode_prompt(std::string_view text) const override {
    std::vector<Token> tokens = encode({std::string(text)});
    const auto& [before, after] = framing_;
    const bool opened = std::ranges::mismatch(before, tokens).in1 == before.end();
    const bool closed =
        tokens.size() >= after.size() && std::equal(after.rbegin(), after.rend(), tokens.rbegin());
    if (!opened) tokens.insert(tokens.begin(), before.begin(), before.end());
    if (!closed) tokens.insert(tokens.end(), after.begin(), after.end());
    return tokens;
  }

  int size() const override { return bytes_.size(); }
  std::string_view bytes(Token token) const override { return holds(token) ? bytes_[token] : ""; }
  bool is_control(Token token) const override { return holds(token) && control_[token]; }
  bool adds_leading_space() const override { return adds_leading_space_; }

 private:
  bool holds(Token token) const { return token >= 0 && token < size(); }

  void encode_between_tokens(MarkedText original, bool opens_text, std::vector<Token>& tokens) const {
    const MarkedText text = normalizer_.normalize(std::move(original));
    const auto encode_words = [&](Range range) {
      const std::string_view part = std::string_view(text.text).substr(range.begin, range.end - range.begin);
      pre_tokenizer_.split({part, opens_text && range.begin == 0}, [&](Word word) {
        std::visit([&](const auto& model) { model.encode(word.text, tokens); }, word_model_);
      });
    };
    normalized_tokens_.split(text, encode_words, [&](Token token) { tokens.push_back(token); });
  }

  void tabulate_bytes(const Vocabulary& vocabulary, std::span<const AddedToken> added_tokens,
                      const Decoder& decoder) {
    std::vector<const AddedToken*> added(vocabulary.size());
    for (const AddedToken& token : added_tokens) {
      added.resize(std::max<size_t>(added.size(), token.id + 1));
      added[token.id] = &token;
    }

    for (Token id = 0; id < std::ssize(added); ++id) {
      const AddedToken* token = added[id];
      const std::string_view spelling = id < vocabulary.size() ? vocabulary.spelling(id) : "";
      control_.push_back(token != nullptr && token->special);
      if (token == nullptr || (spelling == token->content && !token->is_reserved())) {
        bytes_.push_back(decoder.decode(spelling));
      } else {  // plain text, but for SentencePiece's runs of marked spaces
        const bool verbatim = decoder.byte_alphabet || token->is_reserved();
        bytes_.push_back(verbatim ? token->content : decoder.decode(token->content));
      }
    }
  }

  Normalizer normalizer_;
  AddedTokenFinder original_tokens_;
  AddedTokenFinder normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  WordModel word_model_;
  Framing framing_;
  bool adds_leading_space_;
  StringTable bytes_;
  std::vector<bool> control_;
};

}  // namespace

void add_tokenizer(TextAssets& assets, Recipe recipe) {
  for (const AddedToken& token : recipe.added_tokens) {
    if (token.content.size() > kMaxTokenBytes)
      fail("added token {} is longer than {} bytes", token.id, kMaxTokenBytes);
    require_utf8(token.content, fmt::format("added token {}", token.id));
  }
  show_document_tags(recipe.added_tokens);
  assets.framing = recipe.framing;
  assets.pair_framing = recipe.pair_framing;
  std::optional<InfillTokens> named = recipe.infill;
  assets.tokenizer = std::make_unique<Pipeline>(std::move(recipe));
  assets.infill = find_infill_tokens(*assets.tokenizer, std::move(named));
}

}  // namespace turing::tokenizer
