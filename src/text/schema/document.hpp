#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "base/json.hpp"

namespace turing::schema {

inline constexpr int kMaxSchemaValues = 100'000;

// A borrowed schema as a place for references to point into.
class Document {
 public:
  // Fails past `kMaxSchemaValues`.
  explicit Document(const Json& root);

  const Json& root() const { return root_; }
  int size() const { return static_cast<int>(parents_.size()); }
  // By the draft that it names.
  bool is_before_2019() const { return is_before_2019_; }

  // Null when it is not in this document.
  const Json* resolve(const Json& from, std::string_view reference);
  // Such as "#/properties/tags".
  std::string path_of(const Json& value) const;

 private:
  void index(const Json& value, const Json* parent);
  const Json* follow(const Json* value, std::string_view pointer);

  const Json& root_;
  bool is_before_2019_ = false;
  std::unordered_map<const Json*, const Json*> parents_;
  std::unordered_map<std::string, const Json*> names_;  // by `$id`, and by "#" and `$anchor`
  std::unordered_set<const Json*> bases_;               // what "#" means below them
  // An ordered object is slow to search.
  std::unordered_map<const Json*, std::unordered_map<std::string, const Json*>> members_;
};

}  // namespace turing::schema
