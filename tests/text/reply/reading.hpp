#pragma once

#include <map>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "text/reply/reply_parser.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace turing {

// A vocabulary of nothing but the given control tokens.
class ControlTokens final : public Tokenizer {
 public:
  explicit ControlTokens(std::vector<std::string> spellings) : spellings_(std::move(spellings)) {}

  std::vector<Token> encode(const MarkedText& text) const override { return encode_prompt(text.text); }
  std::vector<Token> encode_prompt(std::string_view text) const override {
    std::vector<Token> tokens;
    for (; !text.empty(); text.remove_prefix(1)) {
      for (Token token = 0; token < size(); ++token) {
        if (text.starts_with(bytes(token))) tokens.push_back(token);
      }
    }
    return tokens;
  }
  int size() const override { return static_cast<int>(spellings_.size()); }
  std::string_view bytes(Token token) const override { return spellings_[token]; }
  bool is_control(Token /*token*/) const override { return true; }

  // `text` as the parser gets it from a model with this vocabulary.
  std::string said(std::string text) const {
    for (const std::string& spelling : spellings_) {
      for (size_t at = text.find(spelling); at != std::string::npos; at = text.find(spelling, at + 2))
        text.replace(at, spelling.size(), kControlLead + spelling + kControlEnd);
    }
    return text;
  }

 private:
  std::vector<std::string> spellings_;
};

// An argument's type goes by its name alone, and is a string unless it is listed.
class TypesByName final : public ArgumentTypes {
 public:
  explicit TypesByName(std::map<std::string, Kind, std::less<>> kinds) : kinds_(std::move(kinds)) {}

  Kind kind(int /*tool*/, std::string_view key) const override {
    const auto found = kinds_.find(key);
    return found == kinds_.end() ? Kind::kString : found->second;
  }
  // Any value but a boolean.
  bool is_json(int /*tool*/, std::string_view /*key*/, std::string_view text) const override {
    return text != "true" && text != "false";
  }

 private:
  std::map<std::string, Kind, std::less<>> kinds_;
};

// Every offset of `text` that is not inside a character, the ends included.
inline std::vector<size_t> character_offsets(std::string_view text) {
  std::vector<size_t> offsets{0};
  while (offsets.back() < text.size())
    offsets.push_back(offsets.back() + character_at(text, offsets.back()).size);
  return offsets;
}

inline ReplyParts read_split(const ReplyForm& form, std::string_view text, std::span<const size_t> splits,
                             bool cut_short) {
  ReplyParser parser(form);
  ReplyParts parts;
  size_t start = 0;
  for (const size_t end : splits) {
    parts.append(parser.push(text.substr(start, end - start)));
    start = end;
  }
  parts.append(parser.push(text.substr(start)));
  parts.append(parser.finish(cut_short));
  return parts;
}

// "(thought)text«0 name arguments»".
inline std::string summary(const ReplyParts& parts) {
  std::string text = (parts.thought.empty() ? "" : "(" + parts.thought + ")") + parts.text;
  for (const CallPiece& call : parts.calls)
    text += "«" + std::to_string(call.index) + " " + call.name + " " + call.arguments + "»";
  return text;
}

// Whether a character at a time, and every split in two, give what the whole does.
inline bool splits_agree(const ReplyForm& form, std::string_view text, bool cut_short) {
  const std::string whole = summary(read_split(form, text, {}, cut_short));
  const std::vector<size_t> offsets = character_offsets(text);
  for (const size_t& offset : offsets) {
    if (summary(read_split(form, text, {&offset, 1}, cut_short)) != whole) return false;
  }
  return summary(read_split(form, text, offsets, cut_short)) == whole;
}

}  // namespace turing
