#include "text/reply/json_stream.hpp"

#include <fmt/core.h>

#include <charconv>

#include "text/reply/mark.hpp"

namespace turing {
namespace {

bool is_among(std::string_view bytes, char byte) { return bytes.find(byte) != std::string_view::npos; }

}  // namespace

size_t JsonStream::push(std::string_view text, std::string& out) {
  size_t taken = 0;
  for (; taken < text.size() && !has_ended(); ++taken) {
    const char byte = text[taken];
    if (!has_begun_ && held_.empty() && is_among(kWhiteSpace, byte)) continue;
    const Verdict verdict = take(byte);
    if (verdict == Verdict::kRefuse) {
      is_refusing_ = true;
      break;
    }
    held_ += byte;
    if (verdict == Verdict::kHold) continue;
    out += held_;
    held_.clear();
    has_begun_ = true;
  }
  return taken;
}

std::string JsonStream::closing() const {
  return std::string(in_string_value_ ? "\"" : word_).append(closers_.rbegin(), closers_.rend());
}

JsonStream::Verdict JsonStream::go(State state, Verdict verdict) {
  state_ = state;
  return verdict;
}

JsonStream::Verdict JsonStream::take(char byte) {
  if (state_ < State::kWord) return take_between_values(byte);
  if (state_ >= State::kMinus) return take_in_number(byte);
  if (state_ != State::kWord) return take_in_string(byte);
  if (byte != word_.front()) return Verdict::kRefuse;
  word_.remove_prefix(1);
  return go(word_.empty() ? State::kAfterValue : State::kWord, Verdict::kPass);
}

JsonStream::Verdict JsonStream::take_between_values(char byte) {
  if (is_among(kWhiteSpace, byte)) return held_.empty() ? Verdict::kPass : Verdict::kHold;
  const bool may_close =
      state_ == State::kFirstItem || state_ == State::kFirstKey || state_ == State::kAfterValue;
  if (may_close && byte == closers_.back()) {
    closers_.pop_back();
    return go(State::kAfterValue, Verdict::kPass);
  }
  if (state_ == State::kValue || state_ == State::kFirstItem) return begin_value(byte);
  if (state_ == State::kColon && byte == ':') return go(State::kValue, Verdict::kHold);
  if (state_ == State::kAfterValue && byte == ',')
    return go(closers_.back() == '}' ? State::kKey : State::kValue, Verdict::kHold);
  if (!expects_key() || byte != '"') return Verdict::kRefuse;
  in_key_ = true;
  return go(State::kString, Verdict::kHold);
}

JsonStream::Verdict JsonStream::begin_value(char byte) {
  switch (byte) {
    case '{': closers_ += '}'; return go(State::kFirstKey, Verdict::kPass);
    case '[': closers_ += ']'; return go(State::kFirstItem, Verdict::kPass);
    case '"': in_string_value_ = true; return go(State::kString, Verdict::kPass);
    case 't': word_ = "rue"; return go(State::kWord, Verdict::kPass);
    case 'f': word_ = "alse"; return go(State::kWord, Verdict::kPass);
    case 'n': word_ = "ull"; return go(State::kWord, Verdict::kPass);
    case '-': return go(State::kMinus, Verdict::kHold);
    case '0': return go(State::kZero, Verdict::kPass);
    default: return byte >= '1' && byte <= '9' ? go(State::kInteger, Verdict::kPass) : Verdict::kRefuse;
  }
}

JsonStream::Verdict JsonStream::take_in_string(char byte) {
  const Verdict character = in_key_ ? Verdict::kHold : Verdict::kPass;
  if (state_ == State::kHex) return take_hex(byte);
  if (state_ == State::kPairSlash) return byte == '\\' ? go(State::kPairU, Verdict::kHold) : Verdict::kRefuse;
  if (state_ != State::kString) {
    hex_digits_ = code_ = 0;
    if (byte == 'u') return go(State::kHex, Verdict::kHold);
    const bool is_escape = state_ == State::kEscape && is_among(R"("\/bfnrt)", byte);
    return is_escape ? go(State::kString, character) : Verdict::kRefuse;
  }
  if (static_cast<uint8_t>(byte) < ' ') return Verdict::kRefuse;
  if (byte == '\\') return go(State::kEscape, Verdict::kHold);
  if (byte != '"') return character;
  state_ = in_key_ ? State::kColon : State::kAfterValue;
  in_key_ = in_string_value_ = false;
  return character;
}

JsonStream::Verdict JsonStream::take_hex(char byte) {
  uint32_t digit = 0;
  if (std::from_chars(&byte, &byte + 1, digit, 16).ec != std::errc()) return Verdict::kRefuse;
  code_ = code_ * 16 + digit;
  if (++hex_digits_ < 4) return Verdict::kHold;
  if (wants_low_surrogate_ != ((code_ & 0xFC00) == 0xDC00)) return Verdict::kRefuse;
  wants_low_surrogate_ = (code_ & 0xFC00) == 0xD800;
  if (wants_low_surrogate_) return go(State::kPairSlash, Verdict::kHold);
  return go(State::kString, in_key_ ? Verdict::kHold : Verdict::kPass);
}

JsonStream::Verdict JsonStream::take_in_number(char byte) {
  if (byte >= '0' && byte <= '9') {
    if (state_ == State::kZero) return Verdict::kRefuse;
    if (state_ == State::kMinus) return go(byte == '0' ? State::kZero : State::kInteger, Verdict::kPass);
    if (state_ == State::kPoint) return go(State::kFraction, Verdict::kPass);
    return go(state_ >= State::kE ? State::kExponent : state_, Verdict::kPass);
  }
  if (state_ == State::kE && (byte == '+' || byte == '-')) return go(State::kExponentSign, Verdict::kHold);
  if (!held_.empty()) return Verdict::kRefuse;  // a digit is due
  if (byte == '.' && state_ < State::kPoint) return go(State::kPoint, Verdict::kHold);
  if ((byte == 'e' || byte == 'E') && state_ < State::kE) return go(State::kE, Verdict::kHold);
  state_ = State::kAfterValue;
  return closers_.empty() ? Verdict::kRefuse : take_between_values(byte);
}

std::string json_escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t", kLetters = R"("\bfnrt)";
  std::string escaped;
  for (const char byte : text) {
    if (const size_t special = kSpecial.find(byte); special != std::string_view::npos) {
      escaped += {'\\', kLetters[special]};
    } else if (static_cast<uint8_t>(byte) < ' ') {
      escaped += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

}  // namespace turing
