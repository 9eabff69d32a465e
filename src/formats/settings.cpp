#include "formats/settings.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace turing {
namespace {

std::string show(const Metadata::Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<int64_t>(&value)) return fmt::format("{}", *integer);
  if (const auto* number = std::get_if<double>(&value)) return fmt::format("{:#g}", *number);
  if (const auto* text = std::get_if<std::string>(&value)) return '"' + printable(*text) + '"';
  return "a list";
}

// JSON writes 1.0 as 1 as often as not.
Metadata::Value widened(const Metadata::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  return value;
}

}  // namespace

void Settings::set(const std::string& key, std::optional<Metadata::Value> value, std::string spelling) {
  if (spelling.empty()) spelling = key;
  entries_[key] = {std::move(value), std::move(spelling)};
}

void Settings::assume(const std::string& key, Metadata::Value value) {
  entries_.try_emplace(key, Entry{std::move(value), key});
}

void Settings::rename(std::string_view from, const std::string& to) {
  if (has(from)) entries_[to] = std::move(entries_.extract(entries_.find(from)).mapped());
}

void Settings::rename_all(const std::string& from_prefix, const std::string& to_prefix) {
  std::vector<decltype(entries_)::node_type> moved;
  for (auto at = entries_.lower_bound(from_prefix);
       at != entries_.end() && at->first.starts_with(from_prefix);)
    moved.push_back(entries_.extract(at++));
  for (auto& entry : moved)
    entries_[to_prefix + entry.key().substr(from_prefix.size())] = std::move(entry.mapped());
}

void Settings::erase_all(std::string_view prefix) {
  std::erase_if(entries_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

void Settings::adopt(const Settings& other, const std::string& prefix) {
  for (const auto& [key, entry] : other.entries_)
    entries_[prefix + key] = {entry.value, fmt::format("{} (in {})", entry.spelling, other.origin_)};
}

std::vector<std::string> Settings::keys_under(std::string_view prefix) const {
  std::vector<std::string> keys;
  for (auto at = entries_.lower_bound(prefix); at != entries_.end() && at->first.starts_with(prefix); ++at) {
    if (at->second.value) keys.push_back(at->first.substr(prefix.size()));
  }
  return keys;
}

const Metadata::Value* Settings::find(std::string_view key) const {
  const auto entry = entries_.find(key);
  return entry != entries_.end() && entry->second.value ? &*entry->second.value : nullptr;
}

template <class T>
T Settings::get(std::string_view key, std::string_view kind, std::optional<T> fallback) const {
  const Metadata::Value* found = find(key);
  if (found == nullptr && fallback) return *std::move(fallback);
  if (found != nullptr) {
    Metadata::Value value = std::is_same_v<T, double> ? widened(*found) : *found;
    if (std::holds_alternative<T>(value)) return std::get<T>(std::move(value));
  }
  refuse(key, fmt::format("but must be {}", kind));
}

bool Settings::flag(std::string_view key, bool fallback) const {
  return get<bool>(key, "true or false", fallback);
}

std::string Settings::text(std::string_view key, std::optional<std::string_view> fallback) const {
  return get(key, "a string", std::optional<std::string>(fallback));
}

int Settings::integer(std::string_view key, int least, int most, std::optional<int> fallback) const {
  const auto value = get<int64_t>(key, "an integer", fallback);
  if (value < least || value > most) refuse(key, fmt::format("but must be from {} to {}", least, most));
  return static_cast<int>(value);
}

double Settings::number(std::string_view key, double least, double most,
                        std::optional<double> fallback) const {
  const double value = get(key, "a number", fallback);
  if (!(value >= least && value <= most))
    refuse(key, fmt::format("but must be from {:g} to {:g}", least, most));
  return value;
}

std::vector<int64_t> Settings::integers(std::string_view key) const {
  if (const auto* lone = std::get_if<int64_t>(find(key))) return {*lone};
  return get(key, "an integer or a list of them", std::optional(std::vector<int64_t>()));
}

std::vector<double> Settings::numbers(std::string_view key) const {
  if (const auto* whole = std::get_if<std::vector<int64_t>>(find(key))) return {whole->begin(), whole->end()};
  return get(key, "a list of numbers", std::optional(std::vector<double>()));
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  const auto* untyped = std::get_if<std::vector<int64_t>>(find(key));
  if (untyped != nullptr && untyped->empty()) return {};  // JSON's empty list
  return get(key, "a list of strings", std::optional(std::vector<std::string>()));
}

void Settings::require(std::string_view key, const Metadata::Value& supported) const {
  if (has(key) && widened(*find(key)) != widened(supported))
    refuse(key, fmt::format("but only {} is supported", show(supported)));
}

void Settings::allow_only(std::string_view prefix, std::initializer_list<std::string_view> known) const {
  for (const std::string& key : keys_under(prefix)) {
    if (std::ranges::find(known, key) == known.end()) refuse(std::string(prefix) + key, "an unknown setting");
  }
}

void Settings::refuse(std::string_view key, std::string_view reason) const {
  const auto entry = entries_.find(key);
  const std::string spelling = printable(entry == entries_.end() ? key : entry->second.spelling);
  fail("{}: {} is {}, {}", origin_, spelling, has(key) ? show(*find(key)) : "missing", reason);
}

}  // namespace turing
