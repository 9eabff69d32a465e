#pragma once

#include <span>

#include "text/jinja/arguments.hpp"

namespace turing::jinja {

// A filter, a test or a method: each has a subject and arguments.
struct Builtin {
  std::string_view name;
  Value (*function)(const Value& subject, Arguments& arguments);

  Value call(const Value& subject, Arguments& arguments) const {
    Value result = function(subject, arguments);
    arguments.finish(name);
    return result;
  }
};

inline const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

// Null for a name that is not known.
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
[[noreturn]] void fail_as_unknown(std::string_view sort, std::string_view name);

// True also of Python's methods that we lack, since `x.name` and `x['name']` depend on it.
bool has_method(const Value& object, std::string_view name);
// Methods such as `append`, which the sandbox of transformers hides.
bool is_mutator(const Value& object, std::string_view name);
Value call_method(const Method& method, Arguments& arguments);

bool is_function(std::string_view name);
// `namespace` gives a dict, which the interpreter adopts.
Value call_function(std::string_view name, Arguments& arguments);

}  // namespace turing::jinja
