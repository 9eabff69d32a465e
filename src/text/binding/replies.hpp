#pragma once

#include <optional>
#include <vector>

#include "text/binding/marks.hpp"
#include "text/reply/form.hpp"

namespace turing::binding {

struct ReplyContents {
  std::optional<Language> answer;  // absent for free text, which never holds the start of a call
  std::vector<Named> calls;        // each tool's name and arguments
  bool parallel = true;
};

// All of a reply: whatever `ReplyParser` makes of it has these contents.
Language reply_language(Grammar& grammar, const ReplyForm& form, const ReplyContents& contents);

}  // namespace turing::binding
