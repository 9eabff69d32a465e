#pragma once

#include "text/jinja/value.hpp"

// Reaching into values. What is not there is undefined; reaching into undefined fails.
namespace turing::jinja {

// Python's `getattr`: a method, or a field of a namespace or loop. Never a dict's entry.
Value get_own_attribute(const Value& object, const Value& name);
// `object.name`: an attribute, or else an entry.
Value get_attribute(const Value& object, const Value& name);
// `object[key]`: an entry, or else an attribute.
Value get_item(const Value& object, const Value& key);
// `object[start:stop:step]`, with none for what is left out. Strings count in code points.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

// `{% set name_space.name = value %}`
void set_field(Dict& name_space, const Value& name, const Value& value);

}  // namespace turing::jinja
