#include "text/jinja/template.hpp"

#include "base/error.hpp"
#include "text/jinja/interpreter.hpp"
#include "text/jinja/lexer.hpp"
#include "text/jinja/parser.hpp"

namespace turing::jinja {

Template::Template(std::string_view source) : body_(parse(source)) {}

Template::~Template() = default;

MarkedText Template::render(const Dict& variables, const Limits& limits) const {
  int line = 1;
  try {
    Budget budget(limits);
    return Interpreter(variables, line).render(body_).release();
  } catch (const Error& error) {
    fail_at(line, error.what());
  }
}

}  // namespace turing::jinja
