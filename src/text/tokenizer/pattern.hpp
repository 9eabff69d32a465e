#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.hpp"

struct pcre2_real_code_8;

namespace turing::tokenizer {

// Something to search text for. Copies share the compiled code, and threads may share a copy.
class Pattern {
 public:
  static Pattern literal(std::string_view text);
  // In Oniguruma's syntax, which tokenizer files use. What PCRE2 would read differently is translated or
  // refused.
  static Pattern regex(std::string_view source);

  // Calls `found(begin, end)` for each match in valid UTF-8, from the left and without overlap.
  void find_all(std::string_view text, FunctionRef<void(size_t, size_t)> found) const;

 private:
  using Code = std::shared_ptr<const pcre2_real_code_8>;

  std::string source_;
  Code code_;         // null for a literal
  Code recent_code_;  // slower, and knows the categories of characters that are newer than PCRE2
};

}  // namespace turing::tokenizer
