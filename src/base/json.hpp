#pragma once

#include <exception>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace turing {

// Keeps key order, which chat templates show to the model. Looking a key up takes linear time, so
// objects with thousands of keys belong in another parser.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr int kMaxJsonValues = 1 << 21;

// `origin` names the text in errors: a file's path, say.
Json parse_json(std::string_view text, std::string_view origin);

// What one of nlohmann's exceptions says, fit for a message.
std::string json_error_cause(const std::exception& error);

}  // namespace turing
