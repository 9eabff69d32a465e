#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace turing::server {

inline constexpr std::string_view kBlanks = " \t\r\n";

// Of their little-endian bytes.
std::string to_base64(std::span<const float> values);

// Takes either alphabet, with or without padding and line breaks. Absent for anything else.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace turing::server
