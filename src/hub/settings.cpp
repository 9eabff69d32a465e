#include "hub/settings.hpp"

#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "base/error.hpp"
#include "base/file.hpp"
#include "hub/spelling.hpp"

namespace turing::hub {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxTokenFileBytes = 1 << 16;

// The first of the variables that has a value.
std::string variable(std::initializer_list<const char*> names, std::string_view otherwise = "") {
  for (const char* name : names)
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  return std::string(otherwise);
}

// Empty when `path` starts at a home folder that is not known.
fs::path expand_home(const std::string& path) {
  if (!path.starts_with("~/")) return path;
  const std::string home = variable({"HOME"});
  return home.empty() ? fs::path() : fs::path(home) / path.substr(2);
}

fs::path path_setting(std::initializer_list<const char*> names, std::string_view under_hf_home) {
  const std::string hf_home =
      variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  return expand_home(variable(names, fmt::format("{}/{}", hf_home, under_hf_home)));
}

std::string access_token() {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_setting({"HF_TOKEN_PATH"}, "token");
  if (token.empty() && fs::is_regular_file(file)) token = read_file(file, kMaxTokenFileBytes);
  constexpr std::string_view kBlank = " \t\r\n";
  token = without_byte_order_mark(token);
  token.erase(0, token.find_first_not_of(kBlank));
  token.erase(token.find_last_not_of(kBlank) + 1);
  if (std::any_of(token.begin(), token.end(), is_control))
    fail("the Hugging Face token must be one line of text; check HF_TOKEN and {}", file.string());
  return token;
}

long stall_seconds() {
  const std::string text = variable({"HF_HUB_DOWNLOAD_TIMEOUT"}, "20");
  int seconds = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), seconds).ptr != text.data() + text.size() ||
      seconds < 1)
    fail("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, not '{}'", printable(text));
  return std::min(seconds, 24 * 60 * 60);  // libcurl refuses weeks
}

}  // namespace

fs::path cache_folder() {
  const fs::path folder = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub");
  if (folder.empty()) fail("there is nowhere to keep models: set HOME or HF_HOME");
  return fs::absolute(folder);
}

std::vector<fs::path> ollama_stores() {
  if (const std::string named = variable({"OLLAMA_MODELS"}); !named.empty()) return {fs::absolute(named)};
  // The user's own, and that of the service that Ollama's installer sets up.
  std::vector<fs::path> stores{expand_home("~/.ollama/models"), "/usr/share/ollama/.ollama/models"};
  std::erase(stores, fs::path());
  return stores;
}

bool is_offline() {
  const std::string value = upper(variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

Connection connection_settings() {
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://"))
    fail("HF_ENDPOINT must start with https:// or http://, unlike '{}'", printable(endpoint));
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return {endpoint, access_token(), variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}), stall_seconds()};
}

}  // namespace turing::hub
