#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace turing::server {

// A borrowed JSON object of a request. Null counts as absent. A value of the wrong kind is a 400 that names
// its whole path, such as `messages[2].role`.
class Fields {
 public:
  explicit Fields(const Json& object, std::string path = "");

  const Json& json() const { return *object_; }
  std::string path_of(std::string_view name) const;

  // Null when absent. Every way of reading a field counts it as read.
  const Json* find(std::string_view name);

  // `Value` is bool, int, int64_t, float, double or std::string.
  template <class Value>
  std::optional<Value> get(std::string_view name);
  template <class Value>
  Value require(std::string_view name) {
    std::optional<Value> value = get<Value>(name);
    if (!value) refuse(name, "is required");
    return *std::move(value);
  }
  // Leaves `target` as it is when the field is absent.
  template <class Value>
  void read(std::string_view name, Value& target) {
    target = get<Value>(name).value_or(target);
  }
  // An array, or one value that stands for an array of one. Empty when absent.
  template <class Value>
  std::vector<Value> list(std::string_view name);

  std::optional<Fields> object(std::string_view name);
  std::vector<Fields> objects(std::string_view name);

  // For fields that cannot change the answer.
  void ignore(std::initializer_list<std::string_view> names);
  // For a field that is not supported: any value but `neutral`, given as JSON text, is refused.
  void allow_only(std::string_view name, std::string_view neutral);
  // Refuses a field that nothing has read, so that none is dropped in silence.
  void refuse_unread() const;
  // `why` follows the field's path: "must be at least 1".
  [[noreturn]] void refuse(std::string_view name, std::string_view why) const;

 private:
  const Json* object_;
  std::string path_;
  std::set<std::string, std::less<>> read_;
};

// A value that lies outside any object, such as an element of an array of arrays.
template <class Value>
Value convert(const Json& value, const std::string& path);

}  // namespace turing::server
