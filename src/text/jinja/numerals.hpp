#pragma once

#include <optional>

#include "text/jinja/value.hpp"

// Reading numbers as Python's `int` and `float` do: with a sign, underscores and space around.
namespace turing::jinja {

// Base 0 lets a prefix such as "0x" decide.
std::optional<Integer> parse_integer(std::string_view text, int base);
std::optional<double> parse_real(std::string_view text);

}  // namespace turing::jinja
