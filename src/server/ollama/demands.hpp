#pragma once

#include "server/fields.hpp"
#include "text/reply/demands.hpp"

// What a request asks of a reply's form.
namespace turing::server::ollama {

// From `format` and `think`. It borrows from the body.
Demands read_demands(Fields& body);

// In the form that chat templates read; null when there are none.
Json read_tools(Fields& body);

}  // namespace turing::server::ollama
