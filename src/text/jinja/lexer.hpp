#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace turing::jinja {

struct Lexeme {
  enum class Type : uint8_t {
    text,
    output_begin,  // {{
    output_end,
    tag_begin,  // {%
    tag_end,
    name,
    string,  // with its escapes resolved
    integer,
    real,
    symbol,
    end,
  };

  Type type;
  std::string text;
  int line;
};

// Applies Jinja's white space rules with `trim_blocks` and `lstrip_blocks` on. The last lexeme is `end`.
std::vector<Lexeme> lex(std::string_view source);

[[noreturn]] void fail_at(int line, std::string_view cause);

}  // namespace turing::jinja
