#include "base/text.hpp"
#include "fuzz/fuzz.hpp"
#include "text/jinja/template.hpp"
#include "text/jinja/value.hpp"

namespace turing {
namespace {

using namespace jinja;

constexpr Limits kLimits{.steps = 20'000, .text_bytes = 1 << 16, .memory_bytes = 1 << 20};

Dict message(std::string_view role, std::string_view content) {
  Dict fields;
  fields.set(Value::plain("role"), Value::plain(role));
  fields.set(Value::plain("content"), Text(content, true));
  return fields;
}

}  // namespace

void fuzz::consume(std::string_view input) {
  Dict variables;
  variables.set(Value::plain("text"), Text(" é<b ", true));
  variables.set(Value::plain("numbers"), List{3, 1, 2});
  variables.set(Value::plain("messages"), List{message("user", "Hé 🙂"), message("assistant", " Hi.\n")});

  const MarkedText rendered = Template(input).render(variables, kLimits);
  invariant(is_utf8(rendered.text), "a template renders UTF-8");
  size_t reached = 0;
  for (const auto [begin, end] : rendered.quoted) {
    invariant(reached <= begin && begin < end && end <= rendered.text.size(), "quoted ranges ascend");
    reached = end;
  }
}

}  // namespace turing
