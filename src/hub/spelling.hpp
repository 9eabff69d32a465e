#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/text.hpp"

// How the hub spells things. Whatever becomes part of a file name passes one of these checks first.
namespace turing::hub {

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

inline bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view text) { return is_hash(text, kSha1Digits); }

// Whether `path` stays inside any folder that it is joined to.
inline bool is_confined(std::string_view path) {
  const std::string enclosed = "/" + std::string(path) + "/";
  const auto holds = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  return !holds("//") && !holds("/./") && !holds("/../") &&
         std::none_of(path.begin(), path.end(), is_control);
}

inline std::string upper(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

}  // namespace turing::hub
