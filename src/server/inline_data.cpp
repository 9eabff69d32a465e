#include "server/inline_data.hpp"

#include <curl/curl.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/base64.hpp"
#include "server/problem.hpp"

namespace turing::server {
namespace {

constexpr std::string_view kAdvice =
    "this server fetches no URL, opens no path and keeps no files: send the file's data inline, in base64";
constexpr size_t kMaxSchemeBytes = 16;

[[noreturn]] void refuse(const std::string& path, std::string_view why) {
  throw Problem(400, fmt::format("{} {}", path, why), "", path);
}

std::string percent_decoded(std::string_view text) {
  if (text.find('%') == std::string_view::npos) return std::string(text);
  int length = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(length)};
}

// RFC 2397: data:[TYPE][;base64],DATA
std::string from_data_url(std::string_view url, const std::string& path) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos) refuse(path, "is a data URL without the comma before its data");
  std::string data = percent_decoded(url.substr(comma + 1));
  if (!lower(url.substr(0, comma)).ends_with("base64")) return data;
  std::optional<std::string> bytes = from_base64(data);
  if (!bytes) refuse(path, "is a data URL whose data is not valid base64");
  return *std::move(bytes);
}

std::string decode(std::string_view text, const std::string& path) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  const std::string start = lower(text.substr(0, kMaxSchemeBytes));
  if (start.starts_with("data:")) return from_data_url(text, path);
  if (start.find("://") != std::string::npos) refuse(path, fmt::format("is a URL, but {}", kAdvice));
  std::optional<std::string> bytes = from_base64(text);
  if (!bytes) refuse(path, fmt::format("is neither base64 nor a data URL; {}", kAdvice));
  return *std::move(bytes);
}

}  // namespace

ImageFile read_inline(const Json& value, const std::string& path) {
  ImageFile file{path, decode(convert<std::string>(value, path), path)};
  if (file.bytes.empty()) refuse(path, "holds no data");
  return file;
}

ImageFile require_inline(Fields& fields, std::string_view name) {
  const Json* value = fields.find(name);
  if (value == nullptr) fields.refuse(name, "is required");
  return read_inline(*value, fields.path_of(name));
}

void refuse_reference(const Fields& fields, std::string_view name, std::string_view what) {
  fields.refuse(name, fmt::format("{}, but {}", what, kAdvice));
}

}  // namespace turing::server
