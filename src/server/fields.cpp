#include "server/fields.hpp"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "server/problem.hpp"

namespace turing::server {
namespace {

[[noreturn]] void refuse_at(const std::string& path, std::string_view why) {
  throw Problem(400, fmt::format("{} {}", path.empty() ? "the body" : path, why), "", path);
}

[[noreturn]] void refuse_kind(const Json& value, const std::string& path, std::string_view wanted) {
  refuse_at(path,
            fmt::format("must be {}, not {}", wanted, value.is_number() ? value.dump() : value.type_name()));
}

// Some languages write every number with a fraction.
template <class Integer>
Integer to_integer(const Json& value, const std::string& path) {
  if (!value.is_number() || std::trunc(value.get<double>()) != value.get<double>()) {
    refuse_kind(value, path, "a whole number");
  }
  using Limits = std::numeric_limits<Integer>;
  const bool fits = value.is_number_unsigned() ? std::in_range<Integer>(value.get<uint64_t>())
                    : value.is_number_integer()
                        ? std::in_range<Integer>(value.get<int64_t>())
                        : std::abs(value.get<double>()) < std::ldexp(1, Limits::digits);
  if (!fits) refuse_kind(value, path, fmt::format("from {} to {}", Limits::min(), Limits::max()));
  return value.get<Integer>();
}

}  // namespace

template <class Value>
Value convert(const Json& value, const std::string& path) {
  if constexpr (std::is_same_v<Value, bool>) {
    if (!value.is_boolean()) refuse_kind(value, path, "true or false");
  } else if constexpr (std::is_integral_v<Value>) {
    return to_integer<Value>(value, path);
  } else if constexpr (std::is_floating_point_v<Value>) {
    if (!value.is_number()) refuse_kind(value, path, "a number");
    if (std::abs(value.get<double>()) > std::numeric_limits<Value>::max()) refuse_at(path, "is too large");
  } else {
    if (!value.is_string()) refuse_kind(value, path, "a string");
  }
  return value.get<Value>();
}

Fields::Fields(const Json& object, std::string path) : object_(&object), path_(std::move(path)) {
  if (!object.is_object()) refuse_kind(object, path_, "an object");
}

std::string Fields::path_of(std::string_view name) const {
  return path_.empty() ? printable(name) : fmt::format("{}.{}", path_, printable(name));
}

const Json* Fields::find(std::string_view name) {
  const auto found = object_->find(name);
  if (found == object_->end() || found->is_null()) return nullptr;
  read_.emplace(name);
  return &*found;
}

template <class Value>
std::optional<Value> Fields::get(std::string_view name) {
  const Json* value = find(name);
  return value != nullptr ? std::optional(convert<Value>(*value, path_of(name))) : std::nullopt;
}

template <class Value>
std::vector<Value> Fields::list(std::string_view name) {
  const Json* values = find(name);
  if (values == nullptr) return {};
  const std::string path = path_of(name);
  if (!values->is_array()) return {convert<Value>(*values, path)};
  std::vector<Value> list;
  for (const Json& value : *values)
    list.push_back(convert<Value>(value, fmt::format("{}[{}]", path, list.size())));
  return list;
}

std::optional<Fields> Fields::object(std::string_view name) {
  const Json* value = find(name);
  return value != nullptr ? std::optional(Fields(*value, path_of(name))) : std::nullopt;
}

std::vector<Fields> Fields::objects(std::string_view name) {
  const Json* values = find(name);
  if (values == nullptr) return {};
  if (!values->is_array()) refuse_kind(*values, path_of(name), "an array");
  std::vector<Fields> list;
  for (const Json& value : *values)
    list.emplace_back(value, fmt::format("{}[{}]", path_of(name), list.size()));
  return list;
}

void Fields::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

void Fields::allow_only(std::string_view name, std::string_view neutral) {
  const Json* value = find(name);
  if (value == nullptr || *value == Json::parse(neutral)) return;
  refuse(name,
         neutral == "null" ? "is not supported" : fmt::format("is not supported, except as {}", neutral));
}

void Fields::refuse_unread() const {
  for (const auto& [name, value] : object_->items()) {
    if (!value.is_null() && !read_.contains(name)) refuse(name, "is not a parameter that this server knows");
  }
}

void Fields::refuse(std::string_view name, std::string_view why) const { refuse_at(path_of(name), why); }

#define TURING_READS(Value)                                           \
  template Value convert<Value>(const Json&, const std::string&);     \
  template std::optional<Value> Fields::get<Value>(std::string_view); \
  template std::vector<Value> Fields::list<Value>(std::string_view)
TURING_READS(bool);
TURING_READS(int);
TURING_READS(int64_t);
TURING_READS(float);
TURING_READS(double);
TURING_READS(std::string);

}  // namespace turing::server
