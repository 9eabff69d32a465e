#pragma once

#include <initializer_list>

#include "text/reply/mark.hpp"

namespace turing {

class JsonStream;

// The part of a reply that has arrived and is not yet read. What it finds never depends on how that was
// split.
class Scanner {
 public:
  struct Found {
    const Mark* mark = nullptr;  // null if none is there
    bool must_wait = false;      // what comes next may be the start of one
    size_t size = 0;
    std::string_view name;  // until the next `append`
  };
  using Marks = std::initializer_list<const Mark*>;
  using Names = std::span<const std::string>;

  void append(std::string_view text);
  // No more will come. After a cut, the start of a mark is waited on for ever; otherwise it is text.
  void end(bool cut_short) { ending_ = cut_short ? Ending::kCut : Ending::kWhole; }

  std::string_view rest() const { return std::string_view(buffer_).substr(offset_, whole_ - offset_); }
  void skip(size_t size) { offset_ += size; }
  std::string_view take_space();
  bool skip_control_token();

  // The shortest of `marks` that comes next.
  Found peek(Marks marks, Names names = {}) const;
  // Goes past the next of `marks`, or as far as none can start, and appends the text on the way.
  Found read_until(Marks marks, std::string& text, Names names = {});
  // Goes on until `json` has ended or the text runs out.
  void read_json(JsonStream& json, std::string& out);

 private:
  enum class Ending : uint8_t { kNotYet, kWhole, kCut };

  std::string buffer_;
  size_t offset_ = 0;
  size_t whole_ = 0;  // the bytes before a control token that has only partly arrived
  bool in_control_token_ = false;
  Ending ending_ = Ending::kNotYet;
};

std::string without_control_tokens(std::string_view text);

}  // namespace turing
