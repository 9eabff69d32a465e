#include "server/effort.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace turing::server {
namespace {

constexpr std::array<std::string_view, 3> kWords{"low", "medium", "high"};

std::optional<Effort> effort_of(std::string_view word) {
  const auto* const found = std::ranges::find(kWords, word);
  return found != kWords.end() ? std::optional(static_cast<Effort>(found - kWords.begin())) : std::nullopt;
}

}  // namespace

Thinking read_effort(Fields& fields, std::string_view name) {
  const std::optional<std::string> word = fields.get<std::string>(name);
  if (!word) return {};
  if (word == "none") return {.enabled = false};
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

std::string_view word_of(Effort effort) { return kWords[static_cast<size_t>(effort)]; }

}  // namespace turing::server
