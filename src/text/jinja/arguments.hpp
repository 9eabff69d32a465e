#pragma once

#include "text/jinja/value.hpp"

namespace turing::jinja {

// The arguments of one call. The callee takes its parameters in order, one statement for each.
class Arguments {
 public:
  void add(Value value) { positional_.add(std::move(value)); }
  void add(const Value& name, Value value);

  // The next positional argument, or else the one of that name.
  const Value* find(std::string_view name);
  Value take(std::string_view name);
  Value take(std::string_view name, const Value& otherwise);
  const Value* find_named(std::string_view name);
  // All that is left of one sort.
  List take_positional();
  Dict take_named();
  // Fails if an argument was not taken.
  void finish(std::string_view callee) const;

  static Arguments of(const List& positional, const Dict& named);

 private:
  List positional_;
  size_t next_ = 0;
  Dict named_;
  Dict taken_;  // the names that were
};

}  // namespace turing::jinja
