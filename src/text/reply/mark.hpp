#pragma once

#include <span>

#include "text/reply/syntax.hpp"

namespace turing {

inline constexpr std::string_view kWhiteSpace = " \t\n\r";

// How a text starts, held against a mark.
struct Match {
  std::optional<size_t> size;  // of the longest way that is there, up to its `^`
  bool is_open = false;        // more text could give a match, or a longer one
  std::string_view name;       // what stood for `@`; without a `size`, only once markup has followed it
};

// `@` is one of `names`, or without any the shortest text that lets the way go on.
Match match(const Mark& mark, std::string_view text, std::span<const std::string> names = {});

// Every way of `first` followed by every way of `second`.
Mark joined(const Mark& first, const Mark& second);

// The first way, without gaps.
std::string usual_text(const Mark& mark, std::string_view name = "", std::string_view id = "");

}  // namespace turing
