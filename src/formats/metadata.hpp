#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.hpp"

namespace turing {

// A GGUF file's keys and values, with every width of integer and float widened.
class Metadata {
 public:
  using Value = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                             std::vector<std::string>>;

  // Null when the key is absent; a value of another type is an error.
  template <class T>
  const T* find(std::string_view key) const {
    const auto entry = entries.find(key);
    if (entry == entries.end()) return nullptr;
    if (!std::holds_alternative<T>(entry->second)) fail("GGUF field {} has the wrong type", key);
    return &std::get<T>(entry->second);
  }

  template <class T>
  const T& get(std::string_view key) const {
    const T* value = find<T>(key);
    if (value == nullptr) fail("GGUF field {} is missing", key);
    return *value;
  }

  std::map<std::string, Value, std::less<>> entries;
};

}  // namespace turing
