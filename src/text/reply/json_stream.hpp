#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace turing {

// Passes one JSON value on as it arrives, so that what was passed can be closed at any moment. It holds back
// what no closing could mend: a comma, a key without a value, half an escape or surrogate pair, and a
// number's last '-', '.' or 'e'. White space before the value is dropped.
class JsonStream {
 public:
  // Appends to `out`, and returns how many bytes it took: none after the value, or from one that JSON
  // forbids.
  size_t push(std::string_view text, std::string& out);

  // What makes all that was passed a value; nothing if that is nothing.
  std::string closing() const;

  bool has_begun() const { return has_begun_; }  // something was passed
  bool has_ended() const { return is_refusing_ || (state_ == State::kAfterValue && closers_.empty()); }
  bool is_whole() const { return has_begun_ && held_.empty() && closers_.empty() && closing().empty(); }
  bool expects_key() const { return state_ == State::kFirstKey || state_ == State::kKey; }

 private:
  enum class State : uint8_t {
    kValue,
    kFirstItem,
    kKey,
    kFirstKey,
    kColon,
    kAfterValue,
    kWord,
    kString,
    kEscape,
    kHex,
    kPairSlash,
    kPairU,
    kMinus,
    kZero,
    kInteger,
    kPoint,
    kFraction,
    kE,
    kExponentSign,
    kExponent,
  };
  enum class Verdict : uint8_t { kPass, kHold, kRefuse };

  Verdict take(char byte);
  Verdict take_between_values(char byte);
  Verdict begin_value(char byte);
  Verdict take_in_string(char byte);
  Verdict take_hex(char byte);
  Verdict take_in_number(char byte);
  Verdict go(State state, Verdict verdict);

  State state_ = State::kValue;
  std::string closers_;  // of the open containers, outermost first
  std::string held_;
  std::string_view word_;  // what is missing of true, false or null
  bool in_key_ = false;
  bool in_string_value_ = false;
  bool wants_low_surrogate_ = false;
  bool has_begun_ = false;
  bool is_refusing_ = false;
  int hex_digits_ = 0;
  uint32_t code_ = 0;
};

// `text` as the inside of a JSON string.
std::string json_escaped(std::string_view text);

}  // namespace turing
