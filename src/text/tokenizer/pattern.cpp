#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cctype>

#include "base/error.hpp"
#include "text/tokenizer/unicode_versions.hpp"
#include "text/tokenizer/utf8.hpp"

namespace turing::tokenizer {
namespace {

class OnigurumaTranslator {
 public:
  OnigurumaTranslator(std::string_view source, bool with_recent)
      : source_(source), rest_(source), with_recent_(with_recent) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (rest_.front() == '\\' && rest_.size() > 1) {
        escape();
      } else if (in_class_) {
        class_character();
      } else {
        plain_character();
      }
    }
    return out_;
  }

 private:
  void escape() {
    const char letter = rest_[1];
    const size_t brace = rest_.substr(2).starts_with('{') ? rest_.find('}') : rest_.npos;
    if (letter == 's' || letter == 'S') {  // PCRE2 still counts U+180E as a space
      write(2, letter == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
    } else if (letter == 'd' || letter == 'D') {
      write(2, property("Nd", letter == 'D'));
    } else if (letter == 'u' && rest_.size() >= 6) {
      write(6, fmt::format("\\x{{{}}}", rest_.substr(2, 4)));
    } else if ((letter == 'p' || letter == 'P') && brace != rest_.npos) {
      write(brace + 1, property(rest_.substr(3, brace - 3), letter == 'P'));
    } else if (letter == 'x' && brace != rest_.npos) {
      copy(brace + 1);
    } else if (std::isalnum(static_cast<uint8_t>(letter)) && !is_one_of(letter, "fnrtxAz")) {
      refuse(2);
    } else {
      copy(2);
    }
  }

  std::string property(std::string_view name, bool negated) const {
    // Past the two letters of a category it is a script, which PCRE2 would widen to its extensions.
    const std::string full_name = fmt::format("{}{}", name.size() > 2 ? "sc:" : "", name);
    if (negated && in_class_) return fmt::format("\\P{{{}}}", full_name);
    std::string members = fmt::format("\\p{{{}}}{}", full_name, with_recent_ ? recent_characters(name) : "");
    return in_class_ ? members : fmt::format("[{}{}]", negated ? "^" : "", members);
  }

  void class_character() {
    if (rest_.starts_with('[')) refuse(1);   // a nested class
    if (rest_.starts_with("&&")) refuse(2);  // an intersection
    in_class_ = rest_.front() != ']';
    copy(1);
  }

  void plain_character() {
    if (rest_.starts_with("}+") || rest_.starts_with("{,") || rest_.starts_with("(*")) refuse(2);
    if (rest_.starts_with("(?") && rest_.size() > 2 && !is_one_of(rest_[2], ":=!<>") &&
        !rest_.starts_with("(?i:"))
      refuse(3);
    in_class_ = rest_.front() == '[';
    copy(1);
  }

  static bool is_one_of(char c, std::string_view set) { return set.find(c) != set.npos; }

  void write(size_t consumed, std::string_view text) {
    out_ += text;
    rest_.remove_prefix(consumed);
  }
  void copy(size_t size) { write(size, rest_.substr(0, size)); }

  [[noreturn]] void refuse(size_t size) const {
    fail("{} in the pattern {} is not supported", excerpt(rest_.substr(0, size)), excerpt(source_));
  }

  std::string_view source_;
  std::string_view rest_;
  std::string out_;
  bool with_recent_;
  bool in_class_ = false;
};

std::string describe(int error) {
  PCRE2_UCHAR message[128];
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::shared_ptr<pcre2_code> compile(std::string_view source, bool with_recent) {
  const std::string translated = OnigurumaTranslator(source, with_recent).translate();
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(units(translated), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &error_offset, nullptr);
  if (code == nullptr) fail("the pattern {} is not valid: {}", excerpt(source), describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where this fails, pcre2_match interprets
  return {code, pcre2_code_free};
}

// Holds one match. Searches nest, so it is read before anything else is called.
pcre2_match_data* match_data() {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  return data.get();
}

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  if (text.empty()) fail("a pattern is empty");
  Pattern pattern;
  pattern.source_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  constexpr size_t kMaxBytes = 16384;
  if (source.size() > kMaxBytes) fail("the pattern {} is longer than {} bytes", excerpt(source), kMaxBytes);
  Pattern pattern;
  pattern.source_ = source;
  pattern.code_ = compile(source, false);
  pattern.recent_code_ = compile(source, true);
  return pattern;
}

void Pattern::find_all(std::string_view text, FunctionRef<void(size_t, size_t)> found) const {
  if (code_ == nullptr) {
    for (size_t at = text.find(source_); at != text.npos; at = text.find(source_, at + source_.size()))
      found(at, at + source_.size());
    return;
  }

  const pcre2_code* const code = has_recent_character(text) ? recent_code_.get() : code_.get();
  pcre2_match_data* const data = match_data();
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(data);
  size_t offset = 0;
  size_t last_end = text.npos;
  while (offset < text.size()) {
    const int status = pcre2_match(code, units(text), text.size(), offset, PCRE2_NO_UTF_CHECK, data, nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) fail("the pattern {} gave up on this text: {}", excerpt(source_), describe(status));

    const size_t begin = bounds[0];
    const size_t end = bounds[1];
    if (end != last_end) {
      offset = last_end = end;
      found(begin, end);
    } else {  // an empty match where the last one ended does not count
      offset += character_at(text, offset).size;
    }
  }
}

}  // namespace turing::tokenizer
