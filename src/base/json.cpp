#include "base/json.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace turing {
namespace {

// The parser's own callback could count depth, but it makes long arrays of objects quadratic.
bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (!in_string) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  if (is_too_deep(text)) fail("{} is nested more than {} deep", origin, kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.KIND] cause"
    fail("{} is not valid JSON: {:.200}", origin, message.substr(message.find(' ') + 1));
  }
}

}  // namespace turing
