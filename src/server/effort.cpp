#include "server/effort.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace turing::server {
namespace {

std::optional<Effort> effort_of(std::string_view word) {
  const auto* const found = std::ranges::find(kEffortWords, word);
  return found != kEffortWords.end() ? std::optional(static_cast<Effort>(found - kEffortWords.begin()))
                                     : std::nullopt;
}

}  // namespace

Thinking read_effort(Fields& fields, std::string_view name) {
  const std::optional<std::string> word = fields.get<std::string>(name);
  if (!word) return {};
  if (word == "none" || word == "off") return {.enabled = false};
  if (word == "minimal") return {.effort = Effort::kLow};
  if (word == "xhigh" || word == "max") return {.effort = Effort::kHigh};
  if (const std::optional<Effort> effort = effort_of(*word)) return {.effort = effort};
  fields.refuse(name, fmt::format("is '{}', but must be none, minimal, low, medium, high, xhigh or max",
                                  printable(*word)));
}

std::optional<Effort> take_effort(std::string_view& name) {
  const size_t slash = name.rfind('/');
  if (slash == std::string_view::npos || slash == 0) return std::nullopt;
  const std::optional<Effort> effort = effort_of(lower(name.substr(slash + 1)));
  if (effort) name = name.substr(0, slash);
  return effort;
}

}  // namespace turing::server
