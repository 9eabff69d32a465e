#pragma once

#include "text/jinja/syntax.hpp"

namespace turing::jinja {

Block parse(std::string_view source);

}  // namespace turing::jinja
