#pragma once

#include "text/jinja/value.hpp"

namespace turing::jinja {

// `pattern % values`
Text format_with_percent(const Value& pattern, const Value& values);
// `pattern.format(*positional, **named)`
Text format_with_braces(const Value& pattern, const List& positional, const Dict& named);

}  // namespace turing::jinja
