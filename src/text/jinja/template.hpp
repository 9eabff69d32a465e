#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/budget.hpp"
#include "text/marked_text.hpp"

namespace turing::jinja {

class Dict;
struct Statement;

// Jinja as transformers sets it up for chat templates. Immutable, so threads may share one.
class Template {
 public:
  explicit Template(std::string_view source);
  ~Template();

  MarkedText render(const Dict& variables, const Limits& limits = {}) const;

 private:
  std::vector<Statement> body_;
};

}  // namespace turing::jinja
