#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"
#include "base/token.hpp"
#include "text/marked_text.hpp"

namespace turing {

class Metadata;

// In a reply that is parsed or bound, a control token is its spelling between these, which UTF-8 never holds.
inline constexpr char kControlLead = '\xFF';
inline constexpr char kControlEnd = '\xFE';

// Immutable, so threads may share one.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Control tokens are recognised by their spelling, outside quoted ranges. Nothing is added.
  virtual std::vector<Token> encode(const MarkedText& text) const = 0;
  // A raw prompt: control tokens are recognised, and the model's own framing (BOS) is added once.
  virtual std::vector<Token> encode_prompt(std::string_view text) const = 0;

  virtual int size() const = 0;
  // The text that a token stands for; not always whole characters. Empty for ids past `size()`.
  virtual std::string_view bytes(Token token) const = 0;
  // Control tokens add nothing to a reply. Markup that replies must show, such as `<think>`, is not one.
  virtual bool is_control(Token token) const = 0;
  // Whether encoding puts a space before a text, as SentencePiece does.
  virtual bool adds_leading_space() const { return false; }
};

// The tokens that go around a text.
struct Framing {
  std::vector<Token> before;
  std::vector<Token> after;

  int size() const { return static_cast<int>(before.size() + after.size()); }
};

// Two texts in one prompt, as a model that ranks reads them.
struct PairFraming {
  Framing first;
  Framing second;
  bool has_segments = false;  // the model is told which tokens belong to the second
};

// A code model fills a gap after: prefix, its text, suffix, its text, middle.
struct InfillTokens {
  Token prefix;
  Token suffix;
  std::optional<Token> middle;  // without one the suffix comes first, and the model carries the prefix on
  std::vector<Token> ends;
};

// All that a model's files say about text.
struct TextAssets {
  std::unique_ptr<const Tokenizer> tokenizer;
  std::string chat_template;                          // empty when the model has none
  std::string tool_chat_template;                     // for requests with tools; usually empty
  std::map<std::string, std::string> special_tokens;  // "bos_token" and the like, as templates see them
  std::vector<Token> end_tokens;                      // those that the tokenizer's files name
  Framing framing;
  bool frames_chats = false;  // a chat opens with `framing.before` even if its template leaves that out
  std::optional<PairFraming> pair_framing;
  std::optional<InfillTokens> infill;
};

// Those of a Hugging Face folder's files that say something about text, by their paths within it.
NamedFiles open_text_files(const std::filesystem::path& folder);

TextAssets load_text_assets(const NamedFiles& text_files);
TextAssets load_text_assets(const std::filesystem::path& hugging_face_folder);
TextAssets load_text_assets(const Metadata& gguf);

}  // namespace turing
