#pragma once

#include <optional>

#include "text/jinja/value.hpp"

// Values as text, as Python writes them.
namespace turing::jinja {

Value to_string(const Value& value);  // str()
Text to_repr(const Value& value);     // repr()

// The options of `json.dumps`, each a string.
struct JsonStyle {
  Value item_separator;
  Value key_separator;
  std::optional<Value> indent;
  bool ensure_ascii;
  bool sort_keys;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace turing::jinja
