#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "base/text.hpp"
#include "text/jinja/budget.hpp"
#include "text/jinja/unicode.hpp"

namespace turing::jinja {
namespace {

using Type = Lexeme::Type;
constexpr size_t npos = std::string_view::npos;
constexpr size_t kMaxCauseCharacters = 300;
constexpr std::string_view kDigits = "0123456789";

// Every line ends in "\n", except that one line break at the very end is dropped.
std::string normalize_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool has_at(std::string_view text, size_t offset, std::string_view choices) {
  return offset < text.size() && choices.find(text[offset]) != npos;
}

size_t skip_digits(std::string_view text, size_t offset) {
  while (has_at(text, offset, kDigits)) {
    offset += has_at(text, offset + 1, "_") && has_at(text, offset + 2, kDigits) ? 2 : 1;
  }
  return offset;
}

// The size of the tag `{% word %}` that `text` starts with, or 0.
size_t match_bare_tag(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  size_t end = 2 + has_at(text, 2, "-+");
  end += leading_space(text.substr(end));
  if (!text.substr(end).starts_with(word)) return 0;
  end += word.size();
  end += leading_space(text.substr(end));
  end += has_at(text, end, "-+");
  return text.substr(end).starts_with("%}") ? end + 2 : 0;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Lexeme> run() {
    while (take_text(find_opening()), !rest_.empty()) {
      if (const size_t size = match_bare_tag(rest_, "raw")) {
        take_raw(size);
      } else if (rest_[1] == '#') {
        skip_comment();
      } else {
        take_tag(rest_[1] == '%');
      }
    }
    emit(Type::end, "");
    return std::move(lexemes_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += std::count(taken.begin(), taken.end(), '\n');
    if (!taken.empty()) previous_ = taken.back();
    return taken;
  }

  void emit(Type type, std::string_view text) { lexemes_.push_back({type, std::string(text), line_}); }

  size_t find_opening() const {
    size_t at = rest_.find('{');
    while (at != npos && !has_at(rest_, at + 1, "{%#")) at = rest_.find('{', at + 1);
    return std::min(at, rest_.size());
  }

  // The text before a tag, less the white space that the tag takes.
  void take_text(size_t size) {
    const bool starts_line = previous_ == '\n';
    std::string_view text = take(size);
    if (has_at(rest_, 2, "-")) {
      text.remove_suffix(trailing_space(text));
    } else if (has_at(rest_, 1, "%#") && !has_at(rest_, 2, "+")) {
      const size_t last_line = text.rfind('\n') + 1;
      const std::string_view margin = text.substr(last_line);
      if ((last_line > 0 || starts_line) && leading_space(margin) == margin.size()) {
        text.remove_suffix(margin.size());
      }
    }
    if (!text.empty()) emit(Type::text, text);
  }

  // Takes a tag up to its closing pair of characters, and the white space after it that is the tag's.
  void close_tag(size_t size, bool trims_newline) {
    const char sign = size > 2 ? rest_[size - 3] : 0;
    take(size);
    if (sign == '-') take(leading_space(rest_));
    if (sign != '+' && trims_newline && rest_.starts_with('\n')) take(1);
  }

  void open_tag() { take(2 + has_at(rest_, 2, "-+")); }

  void skip_comment() {
    open_tag();
    const size_t end = rest_.find("#}");
    if (end == npos) fail_at(line_, "a comment is not closed");
    close_tag(end + 2, true);
  }

  void take_raw(size_t opening_size) {
    close_tag(opening_size, false);
    for (size_t at = rest_.find("{%"); at != npos; at = rest_.find("{%", at + 2)) {
      if (const size_t size = match_bare_tag(rest_.substr(at), "endraw")) {
        take_text(at);
        return close_tag(size, true);
      }
    }
    fail_at(line_, "'raw' is not closed");
  }

  void take_tag(bool is_statement) {
    const int first_line = line_;
    emit(is_statement ? Type::tag_begin : Type::output_begin, is_statement ? "{%" : "{{");
    open_tag();
    const std::string_view closing = is_statement ? "%}" : "}}";
    for (open_brackets_ = 0; take(leading_space(rest_)), !rest_.empty(); take_lexeme()) {
      const size_t sign = has_at(rest_, 0, is_statement ? "-+" : "-");
      if (open_brackets_ == 0 && rest_.substr(sign).starts_with(closing)) {
        emit(is_statement ? Type::tag_end : Type::output_end, closing);
        return close_tag(sign + 2, is_statement);
      }
    }
    fail_at(first_line, fmt::format("a tag is not closed with '{}'", closing));
  }

  void take_lexeme() {
    if (has_at(rest_, 0, kDigits)) return take_number();
    if (has_at(rest_, 0, "'\"")) return take_string();
    if (const size_t size = name_size(); size > 0) return emit(Type::name, take(size));
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(Type::symbol, take(2));
    }
    open_brackets_ += has_at(rest_, 0, "([{") - has_at(rest_, 0, ")]}");
    if (!has_at(rest_, 0, "+-*/%~()[]{}<>=.:|,") || open_brackets_ < 0) {
      fail_at(line_, fmt::format("unexpected '{}'", rest_.substr(0, character_at(rest_, 0).size)));
    }
    emit(Type::symbol, take(1));
  }

  size_t name_size() const {
    size_t size = 0;
    while (size < rest_.size()) {
      const Character next = character_at(rest_, size);
      if (next.code != '_' && !is_alphanumeric(next.code)) break;
      size += next.size;
    }
    return size;
  }

  void take_number() {
    if (rest_[0] == '0' && has_at(rest_, 1, "bBoOxX")) return emit(Type::integer, take(name_size()));
    const size_t whole = skip_digits(rest_, 0);
    size_t end = whole;
    if (previous_ != '.') {  // `rows.0.1` is two subscripts
      if (has_at(rest_, end, ".") && has_at(rest_, end + 1, kDigits)) end = skip_digits(rest_, end + 1);
      const size_t exponent = end + 1 + has_at(rest_, end + 1, "+-");
      if (has_at(rest_, end, "eE") && has_at(rest_, exponent, kDigits)) end = skip_digits(rest_, exponent);
    }
    emit(end == whole ? Type::integer : Type::real, take(end));
  }

  void take_string() {
    const int first_line = line_;
    const char stops[] = {take(1)[0], '\\', 0};
    std::string text;
    while (text += take(rest_.find_first_of(stops)), rest_.size() > 1 && rest_[0] == '\\') {
      take(1);
      text += take_escape();
    }
    if (!rest_.starts_with(stops[0])) fail_at(first_line, "a string is not closed");
    take(1);
    emit(Type::string, text);
  }

  std::string take_escape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (has_at(rest_, 0, "01234567")) return take_code(rest_.substr(0, 3).find_first_not_of("01234567"), 8);
    const uint32_t code = character_at(rest_, 0).code;
    const std::string_view letter = take(character_at(rest_, 0).size);
    if (const size_t index = kLetters.find(letter); index != npos) return {kMeanings[index]};
    switch (code) {
      case '\n': return "";
      case 'x': return take_code(2, 16);
      case 'u': return take_code(4, 16);
      case 'U': return take_code(8, 16);
      case 'N': fail_at(line_, "the escape '\\N' is not supported");
      default: break;
    }
    if (code < 0x80) return "\\" + std::string(letter);
    // Jinja spells a wide character as an escape first, and the stray backslash then escapes that one.
    if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  }

  std::string take_code(size_t size, int base) {
    const std::string_view digits = take(size == npos ? 3 : size);
    const char* end = digits.data() + digits.size();
    uint32_t code = 0;
    const bool is_number = std::from_chars(digits.data(), end, code, base).ptr == end;
    if (!is_number || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      fail_at(line_, "an escape in a string names no character");
    }
    return encode(code);
  }

  std::string_view rest_;
  char previous_ = '\n';
  int line_ = 1;
  int open_brackets_ = 0;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("the template is larger than {} bytes", kMaxSourceBytes);
  if (!is_utf8(source)) fail("the template is not valid UTF-8");
  const std::string normalized = normalize_newlines(source);
  return Lexer(normalized).run();
}

// The cause may quote the template or a message, so it is cut to one short and harmless line.
void fail_at(int line, std::string_view cause) {
  std::string shown(cause.substr(0, offset_of_character(cause, kMaxCauseCharacters)));
  if (shown.size() < cause.size()) shown += "...";
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
  fail("template line {}: {}", line, shown);
}

}  // namespace turing::jinja
