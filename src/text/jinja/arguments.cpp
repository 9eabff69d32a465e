#include "text/jinja/arguments.hpp"

#include "base/error.hpp"

namespace turing::jinja {

void Arguments::add(const Value& name, Value value) {
  const std::string_view spelling = name.bytes();
  if (named_.find(name)) fail("the argument '{}' is given twice", spelling);
  named_.set(name, std::move(value));
}

const Value* Arguments::find(std::string_view name) {
  return next_ < positional_.size() ? &positional_[next_++] : find_named(name);
}

const Value* Arguments::find_named(std::string_view name) {
  if (named_.size() == 0) return nullptr;
  const Value key = Value::plain(name);
  const Value* value = named_.find(key);
  if (value) taken_.set(key, true);
  return value;
}

Value Arguments::take(std::string_view name) {
  const Value* value = find(name);
  if (!value) fail("the argument '{}' is missing", name);
  return *value;
}

Value Arguments::take(std::string_view name, const Value& otherwise) {
  const Value* value = find(name);
  return value ? *value : otherwise;
}

List Arguments::take_positional() {
  List rest;
  while (next_ < positional_.size()) rest.add(positional_[next_++]);
  return rest;
}

Dict Arguments::take_named() {
  Dict rest;
  for (const Dict::Entry& entry : named_) {
    if (!taken_.find(entry.key)) rest.set(entry.key, entry.value);
    taken_.set(entry.key, true);
  }
  return rest;
}

void Arguments::finish(std::string_view callee) const {
  if (next_ < positional_.size()) fail("'{}' is given too many arguments", callee);
  for (const Dict::Entry& entry : named_) {
    if (!taken_.find(entry.key)) fail("'{}' does not expect the argument '{}'", callee, entry.key.bytes());
  }
}

Arguments Arguments::of(const List& positional, const Dict& named) {
  Arguments arguments;
  arguments.positional_.add_all(positional);
  for (const Dict::Entry& entry : named) arguments.add(entry.key, entry.value);
  return arguments;
}

}  // namespace turing::jinja
