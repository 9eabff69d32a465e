#pragma once

#include <simdjson.h>

#include <string_view>

#include "base/file.hpp"
#include "base/function_ref.hpp"
#include "base/token.hpp"

namespace turing::tokenizer {

// A value in a JSON file, borrowed, that fails by name when it is not what the reader expects. A missing
// field and a null one are alike: false, and without fields or items.
class JsonField {
 public:
  JsonField() = default;
  JsonField(simdjson::dom::element value, std::string_view name);

  explicit operator bool() const { return present_; }
  bool is_string() const { return present_ && value_.is_string(); }
  bool is_object() const { return present_ && value_.is_object(); }

  // `key` must outlive the result.
  JsonField operator[](std::string_view key) const;
  void for_each_field(FunctionRef<void(std::string_view key, JsonField)> visit) const;
  void for_each_item(FunctionRef<void(JsonField)> visit) const;

  std::string_view string() const;
  std::string_view string_or(std::string_view absent) const { return present_ ? string() : absent; }
  bool flag_or(bool absent) const;
  double number_or(double absent) const;
  Token token() const;

 private:
  template <class T>
  T as(std::string_view kind) const;

  simdjson::dom::element value_;
  std::string_view name_;
  bool present_ = false;
};

// Calls `reader` with a file's top-level value, and puts the path in front of its errors. Tokenizer files run
// to tens of megabytes and have objects with 250,000 keys, so simdjson parses them.
void read_json_file(const File& file, FunctionRef<void(JsonField)> reader);

}  // namespace turing::tokenizer
