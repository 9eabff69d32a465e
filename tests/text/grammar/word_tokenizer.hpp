#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "text/grammar/token_index.hpp"

namespace turing {

// Tokens 0 to 255 are bytes; then come words, and then control tokens. It encodes no words.
class WordTokenizer final : public Tokenizer {
 public:
  explicit WordTokenizer(const std::vector<std::string>& words, const std::vector<std::string>& controls = {})
      : first_control_(256 + static_cast<int>(words.size())) {
    for (int byte = 0; byte < 256; ++byte) pieces_.emplace_back(1, static_cast<char>(byte));
    for (const auto* more : {&words, &controls}) pieces_.insert(pieces_.end(), more->begin(), more->end());
  }

  std::vector<Token> encode(const MarkedText& text) const override { return encode_prompt(text.text); }
  std::vector<Token> encode_prompt(std::string_view text) const override {
    std::vector<Token> tokens;
    while (!text.empty()) {
      const auto control = std::find_if(pieces_.begin() + first_control_, pieces_.end(),
                                        [&](const std::string& piece) { return text.starts_with(piece); });
      tokens.push_back(control != pieces_.end() ? static_cast<Token>(control - pieces_.begin())
                                                : static_cast<uint8_t>(text[0]));
      text.remove_prefix(pieces_[tokens.back()].size());
    }
    return tokens;
  }
  int size() const override { return static_cast<int>(pieces_.size()); }
  std::string_view bytes(Token token) const override { return pieces_[token]; }
  bool is_control(Token token) const override { return token >= first_control_; }

 private:
  int first_control_;
  std::vector<std::string> pieces_;
};

using grammar::allows;

}  // namespace turing
