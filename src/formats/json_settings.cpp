#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "formats/settings.hpp"

namespace turing {
namespace {

using nlohmann::json;  // unlike base/json.hpp's, its objects of many keys are built in n log n

constexpr uint64_t kMaxSettingsBytes = 4 << 20;
constexpr size_t kMaxKeyLength = 512;  // with its parents', so this bounds nesting too

bool is_integer(const json& value) {
  return value.is_number_integer() && !(value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX);
}

std::optional<Metadata::Value> to_value(const json& value) {
  if (value.is_null()) return std::nullopt;
  if (value.is_boolean()) return value.get<bool>();
  if (is_integer(value)) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  const auto all = [&](auto test) { return std::all_of(value.begin(), value.end(), test); };
  if (all(is_integer)) return value.get<std::vector<int64_t>>();
  if (all([](const json& item) { return item.is_number(); })) return value.get<std::vector<double>>();
  if (all([](const json& item) { return item.is_string(); })) return value.get<std::vector<std::string>>();
  return std::string("[...]");  // no setting takes such a list, so it needs only to be present
}

void flatten(const json& object, const std::string& prefix, Settings& settings) {
  for (const auto& item : object.items()) {
    const std::string key = prefix + item.key();
    if (key.size() > kMaxKeyLength) fail("setting {} is longer than {} bytes", printable(key), kMaxKeyLength);
    if (item.value().is_object()) {
      flatten(item.value(), key + ".", settings);
    } else {
      settings.set(key, to_value(item.value()));
    }
  }
}

// Errors name the text by `place`, and a setting by `origin`.
Settings parse(std::string_view text, const std::string& place, const std::string& origin) {
  json root;
  try {
    root = json::parse(text);
  } catch (const json::exception& error) {
    fail("{} is not valid JSON: {}", place, json_error_cause(error));
  }
  if (!root.is_object()) fail("{} is not a JSON object", place);
  Settings settings(origin);
  flatten(root, "", settings);
  return settings;
}

}  // namespace

std::string Settings::to_json() const {
  json object = json::object();
  for (const auto& [key, entry] : entries_) {
    object[key] =
        entry.value ? std::visit([](const auto& value) { return json(value); }, *entry.value) : json();
    for (const json& item : object[key]) {
      if (item.is_number_float() && !std::isfinite(item.get<double>())) refuse(key, "but must be finite");
    }
  }
  return object.dump(-1, ' ', false, json::error_handler_t::replace);
}

Settings parse_json_settings(std::string_view text, const std::string& origin) {
  if (text.size() > kMaxSettingsBytes)
    fail("{} has {} bytes; the limit is {}", origin, text.size(), kMaxSettingsBytes);
  return parse(text, origin, origin);
}

Settings read_json_settings(const std::filesystem::path& folder, const std::string& name) {
  const std::filesystem::path path = folder / name;
  return parse(read_file(path, kMaxSettingsBytes), path.string(), name);
}

}  // namespace turing
