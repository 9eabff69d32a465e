#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.hpp"

namespace turing {

// A model's settings, with nested keys joined by dots. A getter without a fallback needs its key, and
// every error names the key as the model's own file spells it.
class Settings {
 public:
  // `origin` names the file in errors.
  explicit Settings(std::string origin) : origin_(std::move(origin)) {}

  // Without a value, the setting is null.
  void set(const std::string& key, std::optional<Metadata::Value> value, std::string spelling = "");
  // Moves a setting that has a value, over any at `to`.
  void rename(std::string_view from, const std::string& to);
  // Moves every setting under a prefix, null or not.
  void rename_all(const std::string& from_prefix, const std::string& to_prefix);
  void erase_all(std::string_view prefix);
  // Takes all of another file's settings, under a prefix.
  void adopt(const Settings& other, const std::string& prefix);
  // Sets one that is not even null.
  void assume(const std::string& key, Metadata::Value value);

  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool is_null(std::string_view key) const { return entries_.contains(key) && !has(key); }
  // The keys that start with `prefix` and have a value, less the prefix.
  std::vector<std::string> keys_under(std::string_view prefix) const;

  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  int integer(std::string_view key, int least, int most, std::optional<int> fallback = {}) const;
  double number(std::string_view key, double least, double most, std::optional<double> fallback = {}) const;

  // Lists are empty when absent. A lone integer is a list of one.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;

  // Fails when the setting has any value but this, the only one implemented.
  void require(std::string_view key, const Metadata::Value& supported) const;
  // Fails on any key under `prefix` that is not among `known`.
  void allow_only(std::string_view prefix, std::initializer_list<std::string_view> known) const;
  // Fails with "config.json: KEY is VALUE, `reason`".
  [[noreturn]] void refuse(std::string_view key, std::string_view reason = "which is not supported") const;

  // One flat object, from which `parse_json_settings` gets the same settings back.
  std::string to_json() const;

 private:
  struct Entry {
    std::optional<Metadata::Value> value;
    std::string spelling;
  };

  const Metadata::Value* find(std::string_view key) const;
  template <class T>
  T get(std::string_view key, std::string_view kind, std::optional<T> fallback) const;

  std::string origin_;
  std::map<std::string, Entry, std::less<>> entries_;
};

// A JSON object such as config.json.
Settings parse_json_settings(std::string_view text, const std::string& origin);
Settings read_json_settings(const std::filesystem::path& folder, const std::string& name);

}  // namespace turing
